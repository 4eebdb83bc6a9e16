/* msgpack-c's parser is a template, which its own library instantiates to build msgpack_objects in
 * a zone. Here it builds values in an arena, so there is no second tree to convert. */
#include "rpc_unpack.h"

#include "message.h"
#include "pace.h"

#define MSGPACK_EMBED_STACK_SIZE OPD_MAX_NESTING
#include <msgpack/unpack.h>
#include <msgpack/unpack_define.h>

/* A long list is filled in runs, with a chance to give way between, so that no value has to count.
 */
enum { RUN = 2048 };

/* The places in a list or map that are still to be filled. */
typedef struct {
  opd_value *next, *end;
} vacancy;

/* Each value is made in its final place, so the parser's own objects carry nothing. */
__extension__ typedef struct {
} nothing;

typedef struct {
  vacancy open;
  vacancy *outer; /* past the top of a stack of those that `open` interrupted; none is full */
  opd_arena *arena;
  size_t objects_left;
  char *string_end; /* of the latest string, which has no NUL yet */
} builder;

static void give_way(void) {
  if (opd_pace_hook) opd_pace_hook();
}

static inline void open_run(builder *b, vacancy places) {
  b->open = places;
  if (__builtin_expect(places.end - places.next <= RUN, 1)) return;
  b->open.end = places.next + RUN;
  *b->outer++ = (vacancy){b->open.end, places.end};
  give_way();
}

static inline opd_value *place(builder *b, opd_value_kind kind) {
  if (b->open.next == b->open.end) open_run(b, *--b->outer);
  opd_value *value = b->open.next++;
  *value = opd_value_none();
  value->kind = kind;
  return value;
}

/* The parser's callbacks, which return a negative number to stop it. */

static inline int on_bool(builder *b, bool x) {
  place(b, OPD_VALUE_BOOL)->boolean = x;
  return 0;
}

static inline int on_int(builder *b, int64_t x) {
  place(b, OPD_VALUE_INT)->integer = x;
  return 0;
}

static inline int on_unsigned(builder *b, uint64_t x) {
  place(b, x > INT64_MAX ? OPD_VALUE_BIG_INT : OPD_VALUE_INT)->integer = (int64_t)x;
  return 0;
}

static inline int on_float(builder *b, double x) {
  place(b, OPD_VALUE_FLOAT)->real = x;
  return 0;
}

/* The byte after a string is the header of the next object, so its NUL has to wait until the parser
 * has passed that. The parser leaves `at` stale for an empty string. */
static inline int on_bytes(builder *b, opd_value_kind kind, const char *at, size_t len) {
  place(b, kind)->string = (opd_bytes){len ? at : "", len};
  if (!len) return 0;
  *b->string_end = '\0';
  b->string_end = (char *)at + len;
  return 0;
}

/* The length counts the type's byte. It is 0 only where the parser has let 2^32 wrap around. */
static inline int on_extension(builder *b, size_t len) {
  place(b, OPD_VALUE_EXTENSION);
  return len ? 0 : -1;
}

static inline int on_container(builder *b, opd_value_kind kind, size_t len) {
  size_t count = kind == OPD_VALUE_MAP ? 2 * len : len;
  if (count > b->objects_left) return -1;
  if (b->objects_left % RUN < count) give_way(); /* many short lists add up too */
  b->objects_left -= count;
  opd_value *items = opd_arena_alloc(b->arena, count, sizeof *items);
  if (!items) return -1;
  place(b, kind)->list = (opd_list){items, len};
  if (!count) return 0;
  if (b->open.next != b->open.end) *b->outer++ = b->open;
  open_run(b, (vacancy){items, items + count});
  return 0;
}

/* clang-format off */
#define ON_root(b)                     (nothing){}
#define ON_nil(b, out)                 (place(*(b), OPD_VALUE_NONE), 0)
#define ON_true(b, out)                on_bool(*(b), true)
#define ON_false(b, out)               on_bool(*(b), false)
#define ON_int8(b, x, out)             on_int(*(b), x)
#define ON_int16(b, x, out)            on_int(*(b), x)
#define ON_int32(b, x, out)            on_int(*(b), x)
#define ON_int64(b, x, out)            on_int(*(b), x)
#define ON_uint8(b, x, out)            on_int(*(b), x)
#define ON_uint16(b, x, out)           on_int(*(b), x)
#define ON_uint32(b, x, out)           on_int(*(b), x)
#define ON_uint64(b, x, out)           on_unsigned(*(b), x)
#define ON_float(b, x, out)            on_float(*(b), x)
#define ON_double(b, x, out)           on_float(*(b), x)
#define ON_str(b, base, at, len, out)  on_bytes(*(b), OPD_VALUE_STRING, at, len)
#define ON_bin(b, base, at, len, out)  on_bytes(*(b), OPD_VALUE_BYTES, at, len)
#define ON_ext(b, base, at, len, out)  on_extension(*(b), len)
#define ON_array(b, len, out)          on_container(*(b), OPD_VALUE_LIST, len)
#define ON_map(b, len, out)            on_container(*(b), OPD_VALUE_MAP, len)
#define ON_array_item(b, list, item)   0
#define ON_map_item(b, map, key, item) 0
/* clang-format on */

#define msgpack_unpack_callback(name) ON##name
#define msgpack_unpack_func(type, name) static inline type parser##name
#define msgpack_unpack_struct(name) struct parser##name
#define msgpack_unpack_object nothing
#define msgpack_unpack_user builder *
#include <msgpack/unpack_template.h>

bool opd_rpc_unpack(char *bytes, size_t len, size_t max_objects, opd_arena *arena,
                    opd_unpacked *out) {
  vacancy outer[2 * (OPD_MAX_NESTING + 1)]; /* for each level, the rest of a run and of its list */
  builder b = {{&out->root, &out->root + 1}, outer, arena, max_objects, bytes + len};
  struct parser_context parser;
  parser.user = &b;
  parser_init(&parser);
  size_t size = 0;
  if (parser_execute(&parser, bytes, len, &size) <= 0) return false;
  *b.string_end = '\0';
  out->size = size;
  out->objects = max_objects - b.objects_left;
  return true;
}
