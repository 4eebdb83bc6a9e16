/* Note [Growing by steps]: a bucket is chosen by the top bits of the hash, so each old bucket
 * splits into two new ones that are neighbours. Each addition splits a few, in order, and so none
 * pays for the whole table. */
#include "map.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

enum { SHORT_CHAIN = 4, FIRST_BITS = 4, SPLITS_PER_ADD = 8 };

/* An emptied map keeps only a small table, so that one busy moment costs an idle client nothing. */
enum { KEPT_BITS = 7 };

static uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 32)) * 0x9e3779b97f4a7c15U;
  return (x ^ (x >> 29)) * 0xbf58476d1ce4e5b9U;
}

/* Clients choose ids and names, so the hash is seeded, lest they make them all collide. */
static size_t place_of(const opd_map *map, int64_t id, const char *name) {
  uint64_t hash = mix(map->seed ^ (uint64_t)id);
  for (int64_t at = 0; name && at < id; at += 8) {
    uint64_t word = 0;
    memcpy(&word, name + at, id - at < 8 ? (size_t)(id - at) : 8);
    hash = mix(hash ^ word);
  }
  return hash >> (64 - map->bits);
}

static bool is_unsplit(const opd_map *map, size_t place) { return place / 2 < map->unsplit; }

static opd_map_node **bucket_at(const opd_map *map, size_t place) {
  return is_unsplit(map, place) ? &map->old[place / 2] : &map->buckets[place];
}

static opd_map_node **bucket(const opd_map *map, int64_t id, const char *name) {
  return map->buckets ? bucket_at(map, place_of(map, id, name)) : (opd_map_node **)&map->only;
}

static void link_node(opd_map *map, opd_map_node *node) {
  opd_map_node **head = bucket(map, node->id, node->name);
  node->next = *head;
  *head = node;
}

static void link_chain(opd_map *map, opd_map_node *node) {
  for (opd_map_node *next; node; node = next) {
    next = node->next;
    link_node(map, node);
  }
}

static void split(opd_map *map) {
  size_t at = --map->unsplit;
  map->buckets[2 * at] = map->buckets[2 * at + 1] = NULL;
  link_chain(map, map->old[at]);
  if (at) return;
  free(map->old);
  map->old = NULL;
}

static void grow(opd_map *map) {
  int bits = map->buckets ? map->bits + 1 : FIRST_BITS;
  size_t size = sizeof(opd_map_node *) << bits;
  opd_map_node **grown = malloc(size);
  if (!grown) return;
  map->old = map->buckets;
  map->unsplit = map->old ? (size_t)1 << map->bits : 0;
  map->buckets = grown;
  map->bits = bits;
  if (map->old) return;
  memset(grown, 0, size);
  (void)!getrandom(&map->seed, sizeof map->seed, GRND_NONBLOCK);
  link_chain(map, map->only);
  map->only = NULL;
}

static void add(opd_map *map, opd_map_node *node, int64_t id, const char *name) {
  if (map->count >= SHORT_CHAIN && map->count >> map->bits && !map->unsplit) grow(map);
  for (int i = 0; map->old && i < SPLITS_PER_ADD; i++) split(map);
  node->id = id;
  node->name = name;
  link_node(map, node);
  map->count++;
}

void opd_map_add(opd_map *map, opd_map_node *node, int64_t id) { add(map, node, id, NULL); }

void opd_map_add_name(opd_map *map, opd_map_node *node, const char *name, size_t len) {
  add(map, node, (int64_t)len, name);
}

static opd_map_node *find(const opd_map *map, int64_t id, const char *name) {
  opd_map_node *node = *bucket(map, id, name);
  while (node && (node->id != id || (name && memcmp(node->name, name, (size_t)id) != 0)))
    node = node->next;
  return node;
}

opd_map_node *opd_map_find(const opd_map *map, int64_t id) { return find(map, id, NULL); }

opd_map_node *opd_map_find_name(const opd_map *map, const char *name, size_t len) {
  return find(map, (int64_t)len, name);
}

void opd_map_remove(opd_map *map, opd_map_node *node) {
  opd_map_node **link = bucket(map, node->id, node->name);
  while (*link != node) link = &(*link)->next;
  *link = node->next;
  if (!--map->count && map->bits > KEPT_BITS) opd_map_clear(map);
}

opd_map_node *opd_map_seek(const opd_map *map, size_t *place) {
  if (!map->buckets || !map->count) return map->only;
  for (; *place < (size_t)1 << map->bits; ++*place)
    if (*bucket_at(map, *place)) return *bucket_at(map, *place);
  return NULL;
}

opd_map_node *opd_map_next(const opd_map *map, const opd_map_node *node) {
  size_t place = 0;
  if (node) {
    if (node->next || !map->buckets) return node->next;
    place = place_of(map, node->id, node->name);
    place = (place | is_unsplit(map, place)) + 1;
  }
  return opd_map_seek(map, &place);
}

void opd_map_clear(opd_map *map) {
  free(map->old);
  free(map->buckets);
  *map = (opd_map){0};
}
