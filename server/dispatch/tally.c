#include "tally.h"

#include <stdlib.h>
#include <uv.h>

#include "catalog.h"
#include "limit.h"

enum { OTHER = 1, FIRST_CAPACITY = 256 };

static opd_tally other = {.op = "other", .key = "other", .number = OTHER};
static opd_tally *first_tallies[FIRST_CAPACITY] = {[OTHER] = &other};
opd_tally **opd_tallies = first_tallies;
static size_t count = OTHER, capacity = FIRST_CAPACITY;
static size_t chosen_count; /* of those with a name that is not built in */
static opd_map by_name;     /* the operator's, a NUL, and the key's */

size_t opd_tally_count(void) { return count; }

void opd_tallies_drop(void) {
  opd_map_clear(&by_name);
  while (count > OTHER) free(opd_tallies[count--]);
  if (opd_tallies != first_tallies) free(opd_tallies);
  opd_tallies = first_tallies;
  capacity = FIRST_CAPACITY;
  chosen_count = 0;
}

static bool make_room(void) {
  if (count + 1 < capacity) return true;
  opd_tally **grown = capacity <= UINT16_MAX ? malloc(2 * capacity * sizeof(opd_tally *)) : NULL;
  if (!grown) return false;
  memcpy(grown, opd_tallies, capacity * sizeof(opd_tally *));
  if (opd_tallies != first_tallies) free(opd_tallies);
  opd_tallies = grown;
  capacity *= 2;
  return true;
}

/* NULL if memory ran out. */
static opd_tally *add(const char *name, size_t size) {
  opd_tally *tally = make_room() ? malloc(sizeof *tally + size) : NULL;
  if (!tally) return NULL;
  const char *copy = memcpy(tally + 1, name, size);
  *tally = (opd_tally){.op = copy, .key = copy + strlen(copy) + 1, .number = (uint16_t)++count};
  opd_map_add_name(&by_name, &tally->by_name, copy, size);
  return opd_tallies[count] = tally;
}

static opd_tally *find_or_add(const char *op, opd_key key) {
  char name[OPD_MAX_SERIES_NAME + 1 + OPD_MAX_LAYER_NAME + 1];
  if (strnlen(op, OPD_MAX_SERIES_NAME + 1) > OPD_MAX_SERIES_NAME) return &other;
  size_t size = (size_t)(stpcpy(stpcpy(name, op) + 1, opd_key_name(key)) + 1 - name);
  opd_map_node *node = opd_map_find_name(&by_name, name, size);
  if (node) return OPD_CONTAINER(node, opd_tally, by_name);
  bool is_chosen = opd_key_is_own(key) || !opd_catalog_is_aten(op);
  if (is_chosen && chosen_count >= opd_limit.max_series) return &other;
  opd_tally *tally = add(name, size);
  chosen_count += tally && is_chosen;
  return tally;
}

opd_tally *opd_tally_find(opd_operator *op, opd_key key) {
  if (!op) return &other;
  opd_tally *tally = opd_tallies[op->tallies[key]];
  if (tally && tally != &other && strcmp(tally->key, opd_key_name(key)) == 0) return tally;
  tally = find_or_add(op->schema->name, key);
  if (!tally) return &other; /* for this once */
  op->tallies[key] = tally->number;
  return tally;
}

static size_t bucket_of(uint64_t ns) {
  if (ns <= OPD_FIRST_BUCKET_NS) return 0;
  size_t bits = 64 - (size_t)__builtin_clzll((ns - 1) / OPD_FIRST_BUCKET_NS);
  return bits < OPD_BUCKET_COUNT ? bits : OPD_BUCKET_COUNT - 1;
}

opd_phases opd_tally_call(opd_timing *timing, opd_status status) {
  uint64_t now = uv_hrtime();
  uint64_t started = timing->started ? timing->started : now;
  uint64_t remote = timing->remote_ns > 0 ? (uint64_t)timing->remote_ns : 0;
  opd_phases time = {started - timing->arrived, now - started - remote, remote};
  if (!timing->tally) timing->tally = opd_tally_find(timing->op, OPD_KEY_Undefined);
  opd_tally *tally = timing->tally;
  tally->time.queue_ns += time.queue_ns;
  tally->time.kernel_ns += time.kernel_ns;
  tally->time.remote_ns += time.remote_ns;
  tally->buckets[bucket_of(now - timing->arrived)]++;
  if (status != OPD_OK) tally->errors[status < OPD_STATUS_END ? status : OPD_UNKNOWN]++;
  return time;
}
