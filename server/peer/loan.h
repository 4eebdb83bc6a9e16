/* loan.h: a caller's tensor as a remote kernel sees it.
 *
 * Note [Loans]: a borrowed tensor has a storage of its own over the lender's bytes. Its rights and
 * its lifetime are that storage's, so every view of it has the same ones, and no view operator
 * needs to know. When the loan ends, each handle on that storage ends too. */
#ifndef OPD_LOAN_H
#define OPD_LOAN_H

#include <sys/queue.h>

#include "opd/tensor.h"

typedef struct opd_loan {
  opd_storage storage; /* first, so that it converts to the loan */
  opd_tensor *lender;
  struct opd_frame *frame; /* NULL once the loan has ended */
  size_t depth;            /* how many loans lie beneath it */
  bool may_be_returned;    /* its argument has an alias annotation */
  bool in_segment;         /* see Note [Lending a segment] */
  LIST_HEAD(, opd_handle) handles;
} opd_loan;

/* Makes a tensor like `lender` on a new loan. */
opd_status opd_loan_make(const opd_tensor *lender, struct opd_frame *frame, bool read_only,
                         opd_tensor **out, opd_error *err);

opd_loan *opd_loan_of(const opd_tensor *tensor); /* NULL if it is not borrowed */

/* True if it is on a loan that has ended, or was lent on from one. The second can happen only if
 * a kernel passed its argument to a call that did not name the frame as `parent`. */
bool opd_loan_has_ended(const opd_tensor *tensor);

/* Makes the view of the lender that `borrowed` is of the loan. */
opd_status opd_loan_repay(const opd_tensor *borrowed, opd_tensor **out, opd_error *err);

#endif
