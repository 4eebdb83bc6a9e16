#include "journal.h"

#include <stdlib.h>
#include <uv.h>

size_t opd_journal_readers, opd_journal_hop_readers;

static opd_entry *ring; /* each entry holds a reference to its operator */
static uint64_t written;
static int64_t last_id;

uint64_t opd_journal_now(void) { return uv_hrtime(); }
uint64_t opd_journal_end(void) { return written; }
const opd_entry *opd_journal_at(uint64_t number) { return &ring[number % OPD_JOURNAL_SIZE]; }

opd_status opd_journal_open(opd_error *err) {
  if (!ring && !(ring = calloc(OPD_JOURNAL_SIZE, sizeof *ring))) return opd_no_memory(err);
  opd_journal_readers++;
  return OPD_OK;
}

void opd_journal_close(void) {
  if (--opd_journal_readers) return;
  for (size_t i = 0; i < OPD_JOURNAL_SIZE && ring[i].op; i++) opd_operator_release(ring[i].op);
  free(ring);
  ring = NULL;
  written = 0;
}

static void add_tensors(opd_entry *entry, const opd_value *value) {
  for (size_t i = 0; value->kind == OPD_VALUE_LIST && i < value->list.len && !entry->cut; i++)
    add_tensors(entry, &value->list.at[i]);
  if (value->kind != OPD_VALUE_TENSOR) return;
  const opd_tensor *tensor = value->tensor;
  entry->cut |= entry->tensor_count == OPD_ENTRY_TENSORS ||
                entry->size_count + tensor->ndim > OPD_ENTRY_SIZES;
  if (entry->cut) return;
  entry->tensors[entry->tensor_count].dtype = (uint8_t)tensor->dtype;
  entry->tensors[entry->tensor_count].device = (uint8_t)tensor->device;
  entry->tensors[entry->tensor_count++].ndim = (uint8_t)tensor->ndim;
  for (int d = 0; d < tensor->ndim; d++) entry->sizes[entry->size_count++] = tensor->size[d];
}

void opd_entry_begin(opd_entry *entry, const opd_scope *scope, opd_operator *op,
                     const opd_value *args) {
  *entry = (opd_entry){.id = ++last_id,
                       .parent = scope->entry ? scope->entry->id : 0,
                       .within = scope->entry ? scope->entry->inner : 0,
                       .op = op,
                       .caller = *scope->caller,
                       .depth = scope->depth};
  entry->inner = entry->id;
  for (size_t i = 0; i < op->schema->nargs; i++) add_tensors(entry, &args[i]);
  entry->start = opd_journal_now();
}

void opd_entry_add_key(opd_entry *entry, opd_key key) {
  if (entry->keys_len && entry->last_key == key) return;
  const char *name = opd_key_name(key);
  size_t size = strlen(name) + 1;
  if (size > sizeof entry->keys - entry->keys_len) {
    entry->cut = true;
    return;
  }
  memcpy(entry->keys + entry->keys_len, name, size);
  entry->keys_len = (uint8_t)(entry->keys_len + size);
  entry->last_key = (uint8_t)key;
}

void opd_entry_end(opd_entry *entry, opd_status status) {
  if (!ring) return;
  entry->end = opd_journal_now();
  entry->status = status;
  opd_entry *place = &ring[written++ % OPD_JOURNAL_SIZE];
  opd_operator_retain(entry->op);
  if (place->op) opd_operator_release(place->op);
  *place = *entry;
}

void opd_hop_begin(opd_entry *hop, opd_entry *call, const opd_identity *host, opd_key key) {
  *hop = (opd_entry){.id = ++last_id,
                     .parent = call->id,
                     .within = call->inner,
                     .is_hop = true,
                     .op = call->op,
                     .caller = *host,
                     .depth = call->depth};
  opd_entry_add_key(hop, key);
  call->inner = hop->id;
  hop->start = opd_journal_now();
}

void opd_hop_end(opd_entry *hop, opd_entry *call, opd_status status) {
  call->inner = hop->within;
  opd_entry_end(hop, status);
}
