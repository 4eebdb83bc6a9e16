#include "loan.h"

#include <stdlib.h>

#include "attachment.h"
#include "batched.h"
#include "limit.h"

static void destroy(opd_storage *storage) {
  opd_tensor_release(((opd_loan *)storage)->lender);
  free(storage);
}

/* The geometry and wrappers of `like`, on another storage over the same bytes. */
static opd_status move(const opd_tensor *like, opd_storage *storage, opd_tensor **out,
                       opd_error *err) {
  const opd_tensor *core = opd_batched_core(like);
  OPD_TRY(opd_tensor_wrap(storage, core->dtype, core->device, (size_t)core->ndim, core->size,
                          core->stride, core->offset, out, err));
  return opd_batched_rewrap(like, out, err);
}

opd_status opd_loan_make(const opd_tensor *lender, struct opd_frame *frame, bool read_only,
                         opd_tensor **out, opd_error *err) {
  const opd_loan *beneath = opd_loan_of(lender);
  size_t depth = beneath ? beneath->depth + 1 : 0;
  if (depth >= opd_limit.max_depth) return opd_past_limit(err, max_depth); /* destroy recurses */
  opd_loan *loan = malloc(sizeof *loan);
  if (!loan) return opd_no_memory(err);
  *loan = (opd_loan){
      .storage = *opd_batched_core(lender)->storage,
      .lender = opd_tensor_retain(opd_batched_core(lender)),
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
  opd_storage *storage = opd_batched_core(tensor)->storage;
  return storage->destroy == destroy ? (opd_loan *)storage : NULL;
}

bool opd_loan_has_ended(const opd_tensor *tensor) {
  const opd_loan *loan = opd_loan_of(tensor);
  while (loan && loan->frame) loan = opd_loan_of(loan->lender);
  return loan != NULL;
}

opd_status opd_loan_repay(const opd_tensor *borrowed, opd_tensor **out, opd_error *err) {
  return move(borrowed, opd_loan_of(borrowed)->lender->storage, out, err);
}
