#include "loan.h"

#include <stdlib.h>

#include "attachment.h"
#include "limit.h"

static void destroy(opd_storage *storage) {
  opd_tensor_release(((opd_loan *)storage)->lender);
  free(storage);
}

/* The geometry and keys of `like`, on another storage over the same bytes. */
static opd_status move(const opd_tensor *like, opd_storage *storage, opd_tensor **out,
                       opd_error *err) {
  OPD_TRY(opd_tensor_wrap(storage, like->dtype, like->device, (size_t)like->ndim, like->size,
                          like->stride, like->offset, out, err));
  (*out)->keys = like->keys;
  return OPD_OK;
}

opd_status opd_loan_make(const opd_tensor *lender, struct opd_frame *frame, bool read_only,
                         opd_tensor **out, opd_error *err) {
  const opd_loan *beneath = opd_loan_of(lender);
  size_t depth = beneath ? beneath->depth + 1 : 0;
  if (depth >= opd_limit.max_depth) return opd_past_limit(err, max_depth); /* destroy recurses */
  opd_loan *loan = malloc(sizeof *loan);
  if (!loan) return opd_no_memory(err);
  *loan = (opd_loan){
      .storage = *lender->storage,
      .lender = opd_tensor_retain(lender),
      .frame = frame,
      .depth = depth,
      .in_segment = beneath ? beneath->in_segment : opd_window_terms_of(lender) != OPD_NO_WINDOW};
  loan->storage.refs = 1;
  loan->storage.read_only |= read_only;
  loan->storage.foreign = true;
  loan->storage.destroy = destroy;
  opd_status status = move(lender, &loan->storage, out, err);
  opd_storage_release(&loan->storage);
  return status;
}

opd_loan *opd_loan_of(const opd_tensor *tensor) {
  return tensor->storage->destroy == destroy ? (opd_loan *)tensor->storage : NULL;
}

bool opd_loan_has_ended(const opd_tensor *tensor) {
  const opd_loan *loan = opd_loan_of(tensor);
  while (loan && loan->frame) loan = opd_loan_of(loan->lender);
  return loan != NULL;
}

opd_status opd_loan_repay(const opd_tensor *borrowed, opd_tensor **out, opd_error *err) {
  return move(borrowed, opd_loan_of(borrowed)->lender->storage, out, err);
}
