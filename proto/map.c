#include "map.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

enum { SHORT_CHAIN = 4 };

static uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 32)) * 0x9e3779b97f4a7c15U;
  return (x ^ (x >> 29)) * 0xbf58476d1ce4e5b9U;
}

/* Clients choose ids and names, so the hash is seeded, lest they make them all collide. */
static opd_map_node **bucket(const opd_map *map, int64_t id, const char *name) {
  if (!map->buckets) return (opd_map_node **)&map->only;
  uint64_t hash = mix(map->seed ^ (uint64_t)id);
  for (int64_t at = 0; name && at < id; at += 8) {
    uint64_t word = 0;
    memcpy(&word, name + at, id - at < 8 ? (size_t)(id - at) : 8);
    hash = mix(hash ^ word);
  }
  return &map->buckets[hash >> (64 - map->bits)];
}

static void link_node(opd_map *map, opd_map_node *node) {
  opd_map_node **head = bucket(map, node->id, node->name);
  node->next = *head;
  *head = node;
}

static void grow(opd_map *map) {
  opd_map grown = {.bits = map->bits ? map->bits + 1 : 4, .seed = map->seed, .count = map->count};
  grown.buckets = calloc((size_t)1 << grown.bits, sizeof(opd_map_node *));
  if (!grown.buckets) return;
  if (!map->buckets) (void)!getrandom(&grown.seed, sizeof grown.seed, GRND_NONBLOCK);
  for (opd_map_node *node = opd_map_next(map, NULL), *next; node; node = next) {
    next = opd_map_next(map, node);
    link_node(&grown, node);
  }
  free(map->buckets);
  *map = grown;
}

static void add(opd_map *map, opd_map_node *node, int64_t id, const char *name) {
  if (map->count >= SHORT_CHAIN && map->count >> map->bits) grow(map);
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
  map->count--;
}

opd_map_node *opd_map_next(const opd_map *map, const opd_map_node *node) {
  if (!map->buckets) return node ? node->next : map->only;
  if (node && node->next) return node->next;
  opd_map_node **at = node ? bucket(map, node->id, node->name) + 1 : map->buckets;
  for (; at < map->buckets + ((size_t)1 << map->bits); at++)
    if (*at) return *at;
  return NULL;
}

void opd_map_clear(opd_map *map) {
  free(map->buckets);
  *map = (opd_map){0};
}
