#include "attachment.h"

#include <inttypes.h>
#include <stdlib.h>

#include "batched.h"
#include "coerce.h"
#include "limit.h"
#include "runtime.h"
#include "segment.h"
#include "spare.h"
#include "wire_tensor.h"

enum { MODEST_BYTES = 64 << 20 };

struct opd_attachment {
  opd_map_node by_id;
  size_t refs;
  opd_segment segment;
  bool read_only;
  bool is_modest;         /* it fitted in its client's first MODEST_BYTES */
  opd_attachments *table; /* NULL once its client has closed */
  LIST_ENTRY(opd_attachment) in_mapped;
};

static size_t mapped_count;
static size_t mapped_bytes;
static size_t modest_bytes;

size_t opd_attachment_count(void) { return mapped_count; }
size_t opd_attachment_bytes(void) { return mapped_bytes; }

static opd_attachment *as_attachment(opd_map_node *node) {
  return node ? OPD_CONTAINER(node, opd_attachment, by_id) : NULL;
}

size_t opd_attachment_size(const opd_map_node *node) {
  return OPD_CONTAINER(node, opd_attachment, by_id)->segment.size;
}

/* A model may lie in segments or in tensors, and the machine has no room to keep for both. So what
 * segments take beyond a quarter of their limit comes out of --max-memory. */
static opd_status count_bytes(size_t bytes, opd_error *err) {
  size_t own = opd_limit.max_segment_memory / 4;
  OPD_TRY(opd_runtime_set_aside(bytes > own ? bytes - own : 0, err));
  mapped_bytes = bytes;
  return OPD_OK;
}

/* Clients attach such segments unasked, touch little of them, and can do without. So however many
 * clients there are, these alone take nothing from tensors. */
static opd_status check_modest(size_t size, opd_error *err) {
  size_t total = modest_bytes + size;
  if (total <= MODEST_BYTES || total <= opd_limit.max_segment_memory / 4) return OPD_OK;
  return opd_refuse(err, max_segment_memory, OPD_RESOURCE_EXHAUSTED,
                    "small segments may fill only a quarter of the %zu bytes for all segments",
                    opd_limit.max_segment_memory);
}

opd_status opd_attachments_add(opd_attachments *table, int64_t id, int fd, size_t size,
                               bool read_only, opd_error *err) {
  if (opd_map_find(&table->by_id, id))
    return opd_fail(err, OPD_ALREADY_EXISTS, "segment %" PRId64 " is in use; detach it first", id);
  if (table->count >= opd_limit.max_segments) return opd_past_limit(err, max_segments);
  if (mapped_count >= opd_limit.max_all_segments) return opd_past_limit(err, max_all_segments);
  if (size > opd_limit.max_segment_memory - mapped_bytes)
    return opd_past_limit(err, max_segment_memory);
  if (size > opd_limit.max_client_segment_memory - table->bytes)
    return opd_past_limit(err, max_client_segment_memory);
  bool is_modest = table->bytes + size <= MODEST_BYTES;
  if (is_modest) OPD_TRY(check_modest(size, err));
  opd_segment segment;
  OPD_TRY(opd_segment_map(fd, size, read_only, &segment, err));
  opd_attachment *added = malloc(sizeof *added);
  opd_status status = added ? count_bytes(mapped_bytes + size, err) : opd_no_memory(err);
  if (status != OPD_OK) {
    opd_segment_unmap(&segment);
    free(added);
    return status;
  }
  *added = (opd_attachment){.refs = 1, .segment = segment, .read_only = read_only, .table = table};
  opd_map_add(&table->by_id, &added->by_id, id);
  LIST_INSERT_HEAD(&table->mapped, added, in_mapped);
  table->count++;
  table->bytes += size;
  added->is_modest = is_modest;
  if (is_modest) modest_bytes += size;
  mapped_count++;
  return OPD_OK;
}

static void disown(opd_attachment *attachment) {
  if (!attachment->table) return;
  LIST_REMOVE(attachment, in_mapped);
  attachment->table->count--;
  attachment->table->bytes -= attachment->segment.size;
  attachment->table = NULL;
}

void opd_attachment_release(opd_attachment *attachment) {
  if (--attachment->refs) return;
  disown(attachment);
  mapped_count--;
  if (attachment->is_modest) modest_bytes -= attachment->segment.size;
  opd_error never;
  (void)count_bytes(mapped_bytes - attachment->segment.size, &never);
  opd_segment_unmap(&attachment->segment);
  free(attachment);
}

opd_attachment *opd_attachments_find(const opd_attachments *table, int64_t id) {
  opd_attachment *attachment = as_attachment(opd_map_find(&table->by_id, id));
  if (attachment) attachment->refs++;
  return attachment;
}

void opd_attachments_detach(opd_attachments *table, int64_t id) {
  opd_map_node *node = opd_map_find(&table->by_id, id);
  if (!node) return;
  opd_map_remove(&table->by_id, node);
  opd_attachment_release(as_attachment(node));
}

void opd_attachments_clear(opd_attachments *table) {
  while (!LIST_EMPTY(&table->mapped)) disown(LIST_FIRST(&table->mapped));
  for (opd_map_node *node = opd_map_next(&table->by_id, NULL), *next; node; node = next) {
    next = opd_map_next(&table->by_id, node);
    opd_attachment_release(as_attachment(node));
  }
  opd_map_clear(&table->by_id);
}

/* Windows */

typedef struct {
  opd_storage storage; /* first, so that it converts to the window */
  opd_attachment *attachment;
  opd_window_terms terms;
  int64_t offset; /* of the storage in the segment, in elements */
} window;

static void close_window(opd_storage *storage) {
  opd_attachment_release(((window *)storage)->attachment);
  opd_spare_give(storage, sizeof(window));
}

/* Leaves a new tensor no storage but its span, so that it looks as one that came inline. */
static void narrow(window *w, opd_tensor *tensor) {
  w->offset = tensor->offset;
  w->storage.data = tensor->data;
  w->storage.size = opd_tensor_span(tensor);
  tensor->offset = 0;
}

static opd_status read_terms(const opd_value *map, opd_window_terms *out, opd_error *err) {
  const opd_value *temporary = opd_value_get(map, "temporary");
  const opd_value *share = opd_value_get(map, "share");
  if (temporary && temporary->kind != OPD_VALUE_BOOL)
    return opd_coerce_refuse("a bool as 'temporary'", temporary, err);
  if (share && share->kind != OPD_VALUE_BOOL)
    return opd_coerce_refuse("a bool as 'share'", share, err);
  *out = temporary && temporary->boolean ? OPD_WINDOW_TEMPORARY : OPD_WINDOW_NAMED;
  if (!share || !share->boolean) return OPD_OK;
  if (*out == OPD_WINDOW_TEMPORARY) return opd_invalid(err, "a temporary cannot be shared");
  *out = OPD_WINDOW_SHARED;
  return OPD_OK;
}

opd_status opd_window_open(opd_attachment *attachment, const opd_value *map, opd_tensor **out,
                           opd_error *err) {
  const opd_value *named = opd_value_get(map, "segment");
  int64_t id;
  if (!opd_coerce_int(named, &id)) return opd_coerce_refuse("an int as 'segment'", named, err);
  if (!attachment) return opd_fail(err, OPD_NOT_FOUND, "unknown segment %" PRId64, id);
  opd_window_terms terms = OPD_NO_WINDOW;
  OPD_TRY(read_terms(map, &terms, err));
  window *w = opd_spare_take(sizeof *w);
  if (!w) return opd_no_memory(err);
  attachment->refs++;
  *w = (window){{.refs = 1,
                 .read_only = attachment->read_only,
                 .foreign = true,
                 .data = attachment->segment.data,
                 .size = attachment->segment.size,
                 .destroy = close_window},
                attachment,
                terms};
  opd_status status = opd_wire_read_placed(&w->storage, map, out, err);
  if (status == OPD_OK)
    narrow(w, *out);
  else
    opd_error_prefix(err, "segment %" PRId64, id);
  opd_storage_release(&w->storage);
  return status;
}

opd_window_terms opd_window_terms_of(const opd_tensor *tensor) {
  const opd_storage *storage = opd_batched_core(tensor)->storage;
  return storage->destroy == close_window ? ((const window *)storage)->terms : OPD_NO_WINDOW;
}

void opd_window_share(opd_tensor *tensor) {
  ((window *)tensor->storage)->terms = OPD_WINDOW_SHARED;
}

opd_status opd_window_describe(opd_arena *arena, const opd_tensor *tensor, opd_value *out,
                               opd_error *err) {
  const window *w = (const window *)tensor->storage;
  return opd_wire_write_placed(arena, tensor, w->attachment->by_id.id, w->offset + tensor->offset,
                               out, err);
}
