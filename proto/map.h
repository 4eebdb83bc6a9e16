/* map.h: a hash table whose nodes live inside the things that it finds, and which owns none of
 * them. A map is keyed either by ids or by names. All zeros is an empty map; don't move one. */
#ifndef OPD_MAP_H
#define OPD_MAP_H

#include <stddef.h>
#include <stdint.h>

/* The structure of `type` whose `member` is at `pointer`. */
#define OPD_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

typedef struct opd_map_node {
  struct opd_map_node *next;
  int64_t id;       /* the key, or the length of the name */
  const char *name; /* borrowed; NULL in a map of ids */
} opd_map_node;

typedef struct {
  opd_map_node **buckets; /* NULL while all nodes are in `only` */
  opd_map_node *only;
  opd_map_node **old; /* the buckets before it last grew; see Note [Growing by steps] */
  size_t unsplit;     /* how many of those are still in use */
  int bits;           /* log2 of the number of buckets */
  uint64_t seed;
  size_t count;
} opd_map;

/* The key must be new. These cannot fail: without memory to grow, a map only gets slower. */
void opd_map_add(opd_map *map, opd_map_node *node, int64_t id);
void opd_map_add_name(opd_map *map, opd_map_node *node, const char *name, size_t len);

opd_map_node *opd_map_find(const opd_map *map, int64_t id);
opd_map_node *opd_map_find_name(const opd_map *map, const char *name, size_t len);
void opd_map_remove(opd_map *map, opd_map_node *node);

/* The node after `node` in no particular order, or the first if that is NULL. To remove nodes on
 * the way, take the next one first. */
opd_map_node *opd_map_next(const opd_map *map, const opd_map_node *node);

/* For emptying a map a little at a time. Gives a node at or after `*place`, which starts at 0, and
 * moves that on; or NULL. It may miss nodes that are added meanwhile. */
opd_map_node *opd_map_seek(const opd_map *map, size_t *place);

/* Forgets every node and frees the buckets. */
void opd_map_clear(opd_map *map);

#endif
