#include "constant.h"

#include <stdlib.h>

enum { MAX_FORMS = 4 }; /* of one storage, however many views a program takes of it */

typedef struct {
  opd_form_key key;
  opd_dtype dtype;
  int ndim;
  int64_t offset, size[OPD_MAX_DIMS], stride[OPD_MAX_DIMS];
  opd_storage *bytes;
  bool is_ready;
} form;

typedef struct {
  opd_storage storage; /* first, so that it converts to this */
  opd_storage *bytes;
  form *forms[MAX_FORMS];
} constant;

static void drop(form **slot) {
  if (*slot) opd_storage_release((*slot)->bytes);
  free(*slot);
  *slot = NULL;
}

static void destroy(opd_storage *storage) {
  constant *c = (constant *)storage;
  for (int i = 0; i < MAX_FORMS; i++) drop(&c->forms[i]);
  opd_storage_release(c->bytes);
  free(c);
}

bool opd_is_constant(const opd_tensor *tensor) { return tensor->storage->destroy == destroy; }

opd_status opd_constant_freeze(opd_tensor **tensor, opd_error *err) {
  opd_tensor *t = *tensor;
  constant *c = malloc(sizeof *c);
  if (!c) return opd_no_memory(err);
  opd_storage storage = {1, .read_only = true, .data = t->storage->data, t->storage->size, destroy};
  *c = (constant){storage, opd_storage_retain(t->storage)};
  opd_status status = opd_tensor_wrap(&c->storage, t->dtype, t->device, (size_t)t->ndim, t->size,
                                      t->stride, t->offset, tensor, err);
  opd_storage_release(&c->storage);
  if (status == OPD_OK) opd_tensor_release(t);
  return status;
}

static bool matches(const form *f, const opd_tensor *t, const opd_form_key *key) {
  size_t bytes = (size_t)t->ndim * sizeof *t->size;
  return f->key.maker == key->maker && memcmp(f->key.terms, key->terms, sizeof key->terms) == 0 &&
         f->dtype == t->dtype && f->ndim == t->ndim && f->offset == t->offset &&
         memcmp(f->size, t->size, bytes) == 0 && memcmp(f->stride, t->stride, bytes) == 0;
}

static form *new_form(opd_ctx *cx, const opd_tensor *t, opd_form_key key, size_t size) {
  form *f = malloc(sizeof *f);
  if (!f) return NULL;
  *f = (form){key, t->dtype, t->ndim, t->offset};
  memcpy(f->size, t->size, (size_t)t->ndim * sizeof *t->size);
  memcpy(f->stride, t->stride, (size_t)t->ndim * sizeof *t->stride);
  if (cx->runtime->allocate(cx, size, &f->bytes) == OPD_OK) return f;
  free(f);
  return NULL;
}

opd_status opd_constant_form(opd_ctx *cx, const opd_tensor *tensor, opd_form_key key, size_t size,
                             opd_form_filler *fill, void *arg, const void **out) {
  *out = NULL;
  if (!opd_is_constant(tensor)) return OPD_OK;
  form **forms = ((constant *)tensor->storage)->forms;
  form **vacant = NULL;
  for (form **slot = forms; slot < forms + MAX_FORMS; slot++) {
    if (!*slot) {
      vacant = slot;
    } else if (matches(*slot, tensor, &key)) {
      if ((*slot)->is_ready) *out = (*slot)->bytes->data;
      return OPD_OK;
    }
  }
  if (!vacant || !(*vacant = new_form(cx, tensor, key, size))) return OPD_OK;
  opd_status status = fill(cx, arg, (*vacant)->bytes->data);
  if (status != OPD_OK) {
    drop(vacant);
    return status;
  }
  (*vacant)->is_ready = true;
  *out = (*vacant)->bytes->data;
  return OPD_OK;
}
