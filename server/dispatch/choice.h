/* choice.h: which kernel a call runs. Nothing here runs one, so `explain` asks the same. */
#ifndef OPD_CHOICE_H
#define OPD_CHOICE_H

#include "registry.h"
#include "runtime.h"

/* A kernel, where it was found, and where its new tensors belong. */
typedef struct {
  opd_registration *registration; /* NULL if there is none */
  opd_key key;                    /* the slot that was selected */
  opd_keyset keys;                /* the masked set that selected it */
  opd_device device;              /* or OPD_NO_DEVICE, above the backends */
} opd_choice;

/* Whether an argument of this type adds to a call's key set. `Tensor[]?` does not, as in PyTorch.
 */
bool opd_type_has_keys(const opd_type *type);

opd_keyset opd_keys_of_arguments(const opd_schema *schema, const opd_value *args);
opd_keyset opd_keys_included(const opd_scope *scope);

/* For a call made afresh, whose arguments have the keys `given`. */
opd_choice opd_choose(const opd_scope *scope, const opd_operator *op, opd_keyset given);

/* At exactly `keys`, less those that fall through. */
opd_choice opd_choose_at(const opd_operator *op, opd_keyset keys);

/* What lies below `from`. For a backend kernel or a batching rule that is the registration which it
 * covers, or else, from a PrivateUse backend, the CPU kernel. For a mode it is the next older one.
 */
opd_choice opd_choose_below(const opd_scope *scope, const opd_operator *op, const opd_choice *from);

/* The CPU kernel, standing in for the backend of `device`. */
opd_choice opd_choose_cpu(const opd_operator *op, opd_device device);

#endif
