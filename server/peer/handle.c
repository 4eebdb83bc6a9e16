#include "handle.h"

#include <inttypes.h>

#include "limit.h"
#include "spare.h"

static size_t listed_count;

size_t opd_handle_count(void) { return listed_count; }

static opd_handle *as_handle(opd_map_node *node) {
  return node ? OPD_CONTAINER(node, opd_handle, by_id) : NULL;
}

static void empty(opd_handle *handle) {
  if (handle->on_loan) LIST_REMOVE(handle, in_loan);
  handle->on_loan = false;
  opd_tensor_release(handle->tensor);
  handle->tensor = NULL;
}

void opd_handle_release(opd_handle *handle) {
  if (--handle->refs) return;
  empty(handle);
  opd_spare_give(handle, sizeof *handle);
}

/* Takes a cell out of its table, which gives up its reference. */
static void unlist(opd_handle *handle) {
  if (!handle->table) return;
  opd_map_remove(&handle->table->cells, &handle->by_id);
  handle->table = NULL;
  listed_count--;
  opd_handle_release(handle);
}

opd_handle *opd_handles_find(const opd_handles *table, int64_t id) {
  opd_handle *handle = as_handle(opd_map_find(&table->cells, id));
  if (handle) handle->refs++;
  return handle;
}

opd_status opd_handle_check_free(const opd_handle *handle, opd_error *err) {
  if (!handle->tensor) return OPD_OK;
  return opd_fail(err, OPD_ALREADY_EXISTS, "handle %" PRId64 " is in use; free it first",
                  handle->by_id.id);
}

opd_status opd_handles_promise(opd_handles *table, int64_t id, opd_handle **out, opd_error *err) {
  if (id == 0) id = OPD_MAX_CLIENT_ID + ++table->chosen;
  opd_handle *handle = as_handle(opd_map_find(&table->cells, id));
  if (handle) {
    OPD_TRY(opd_handle_check_free(handle, err));
  } else {
    if (table->cells.count >= opd_limit.max_handles) return opd_past_limit(err, max_handles);
    if (opd_crowds(listed_count + 1, opd_limit.max_all_handles, table->cells.count + 1,
                   OPD_FEW_ITEMS))
      return opd_past_limit(err, max_all_handles);
    handle = opd_spare_take(sizeof *handle);
    if (!handle) return opd_no_memory(err);
    *handle = (opd_handle){.serial = ++table->made, .refs = 1, .table = table};
    opd_map_add(&table->cells, &handle->by_id, id);
    listed_count++;
  }
  handle->refs++;
  handle->promises++;
  *out = handle;
  return OPD_OK;
}

void opd_handle_settle(opd_handle *handle) {
  bool broken = --handle->promises == 0 && !handle->tensor && handle->table;
  if (!broken) {
    opd_handle_release(handle);
    return;
  }
  handle->refs--; /* the table's is left */
  unlist(handle);
}

opd_status opd_handle_bind(opd_handle *handle, const opd_tensor *tensor, opd_error *err) {
  opd_loan *loan = opd_loan_of(tensor);
  if (opd_loan_has_ended(tensor))
    return opd_fail(err, OPD_NOT_FOUND, "the frame that lent the tensor has ended");
  opd_tensor *own;
  if (tensor->refs == 1 && !tensor->is_number) {
    own = opd_tensor_retain(tensor);
  } else {
    OPD_TRY(opd_tensor_view(tensor, (size_t)tensor->ndim, tensor->size, tensor->stride,
                            tensor->offset, &own, err));
  }
  own->handle = handle->by_id.id;
  /* A borrowed id ends with its loan, even if its tensor was resized onto other storage. */
  opd_tensor_release(handle->tensor);
  handle->tensor = own;
  if (loan && !handle->on_loan) {
    LIST_INSERT_HEAD(&loan->handles, handle, in_loan);
    handle->on_loan = true;
  }
  return OPD_OK;
}

void opd_handle_unbind(opd_handle *handle) {
  empty(handle);
  if (!handle->promises) unlist(handle);
}

void opd_handles_free(opd_handles *table, int64_t id) {
  opd_handle *handle = as_handle(opd_map_find(&table->cells, id));
  if (handle) unlist(handle);
}

bool opd_handles_free_next(opd_handles *table, size_t *place) {
  opd_handle *handle = as_handle(opd_map_seek(&table->cells, place));
  if (handle) unlist(handle);
  return handle;
}

void opd_handles_free_all(opd_handles *table) {
  for (size_t place = 0; opd_handles_free_next(table, &place);) continue;
  opd_map_clear(&table->cells);
}

void opd_handles_recall(opd_loan *loan) {
  loan->frame = NULL;
  for (opd_handle *handle = LIST_FIRST(&loan->handles), *next; handle; handle = next) {
    next = LIST_NEXT(handle, in_loan);
    opd_handle_unbind(handle);
  }
}
