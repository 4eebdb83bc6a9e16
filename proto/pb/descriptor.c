#include "descriptor.h"

#include <stdio.h>

#include "arena.h"
#include "map.h"
#include "record.h"

__asm__(
    ".pushsection .rodata\n"
    "opd_pb_set_begin: .incbin \"" OPD_DESCRIPTORS
    "\"\n"
    "opd_pb_set_end:\n"
    ".popsection");
extern const char opd_pb_set_begin[] __attribute__((visibility("hidden")));
extern const char opd_pb_set_end[] __attribute__((visibility("hidden")));

/* Field numbers in descriptor.proto. */
enum { NAME = 1 };
enum { SET_FILE = 1 };
enum { FILE_PACKAGE = 2, FILE_IMPORT = 3, FILE_TYPE = 4, FILE_ENUM = 5, FILE_SERVICE = 6 };
enum { TYPE_FIELD = 2, TYPE_NESTED = 3, TYPE_ENUM = 4, TYPE_OPTIONS = 7, OPTION_MAP_ENTRY = 7 };
enum { FIELD_NUMBER = 3, FIELD_LABEL = 4, FIELD_KIND = 5, FIELD_TYPE = 6, FIELD_ONEOF = 9 };
enum { SERVICE_METHOD = 2, METHOD_INPUT = 2, METHOD_OUTPUT = 3, STREAMS_IN = 5, STREAMS_OUT = 6 };
enum { LABEL_REPEATED = 3 };

static const struct {
  const char *name;
  opd_pb_form form;
} special_forms[] = {
    {"opd.v1.Value", OPD_PB_CHOICE},
    {"opd.v1.Keep", OPD_PB_CHOICE},
    {"opd.v1.Tensor", OPD_PB_TENSOR},
    {"google.protobuf.Value", OPD_PB_JSON},
};

/* Something with a name. */
typedef struct {
  opd_map_node node;
  const opd_pb_file *file;
  opd_bytes descriptor;
  opd_pb_type type;     /* if it is one */
  opd_pb_method method; /* if it is a path */
} entry;

static opd_arena *arena; /* NULL until all is loaded */
static opd_map files, symbols, paths;

/* Reading descriptors, which are our own and so well formed */

/* Takes records off `rest` up to the next one with that number. */
static bool next(opd_bytes *rest, uint32_t number, opd_pb_record *out) {
  while (opd_pb_take_record(rest, out))
    if (out->number == number) return true;
  *out = (opd_pb_record){.bytes = {"", 0}};
  return false;
}

static opd_pb_record first(opd_bytes descriptor, uint32_t number) {
  opd_pb_record record;
  next(&descriptor, number, &record);
  return record;
}

static size_t count(opd_bytes descriptor, uint32_t number) {
  size_t found = 0;
  for (opd_pb_record record; next(&descriptor, number, &record);) found++;
  return found;
}

static const char *text(opd_bytes descriptor, uint32_t number) {
  opd_bytes bytes = first(descriptor, number).bytes;
  return opd_arena_string(arena, bytes.at, bytes.len);
}

static entry *find(const opd_map *map, opd_bytes name) {
  opd_map_node *node = opd_map_find_name(map, name.at, name.len);
  return node ? OPD_CONTAINER(node, entry, node) : NULL;
}

/* A reference to a type starts with a dot. */
static const opd_pb_type *type_in(opd_bytes descriptor, uint32_t number) {
  opd_bytes name = first(descriptor, number).bytes;
  return &find(&symbols, (opd_bytes){name.at + 1, name.len - 1})->type;
}

/* Loading. These give NULL or false if memory runs out. */

/* Adds what `descriptor` describes, under its own name after `prefix` and `separator`. */
static entry *add(opd_map *map, const opd_pb_file *file, const char *prefix, const char *separator,
                  opd_bytes descriptor) {
  opd_bytes name = first(descriptor, NAME).bytes;
  size_t len = strlen(prefix) + strlen(separator) + name.len;
  entry *added = opd_arena_alloc(arena, 1, sizeof *added + len + 1);
  if (!added) return NULL;
  *added = (entry){.file = file, .descriptor = descriptor};
  (void)snprintf((char *)(added + 1), len + 1, "%s%s%.*s", prefix, separator, (int)name.len,
                 name.at);
  opd_map_add_name(map, &added->node, (char *)(added + 1), len);
  return added;
}

static bool add_all(const opd_pb_file *file, const char *scope, opd_bytes rest, uint32_t number) {
  for (opd_pb_record record; next(&rest, number, &record);)
    if (!add(&symbols, file, scope, ".", record.bytes)) return false;
  return true;
}

static opd_pb_form form_of(const entry *e) {
  for (size_t i = 0; i < sizeof special_forms / sizeof *special_forms; i++)
    if (strcmp(special_forms[i].name, e->node.name) == 0) return special_forms[i].form;
  if (first(first(e->descriptor, TYPE_OPTIONS).bytes, OPTION_MAP_ENTRY).bits) return OPD_PB_ENTRY;
  return count(e->descriptor, TYPE_FIELD) == 1 ? OPD_PB_WRAPPER : OPD_PB_FIELDS;
}

static bool declare_types(const opd_pb_file *file, const char *scope, opd_bytes rest,
                          uint32_t number) {
  for (opd_pb_record record; next(&rest, number, &record);) {
    entry *e = add(&symbols, file, scope, ".", record.bytes);
    if (!e) return false;
    const char *name = e->node.name;
    e->type = (opd_pb_type){name, form_of(e), strncmp(name, "grpc.", strlen("grpc.")) == 0};
    if (!add_all(file, name, record.bytes, TYPE_FIELD) ||
        !add_all(file, name, record.bytes, TYPE_ENUM) ||
        !declare_types(file, name, record.bytes, TYPE_NESTED))
      return false;
  }
  return true;
}

static bool define_type(opd_pb_type *type, opd_bytes rest) {
  type->fields = opd_arena_alloc(arena, count(rest, TYPE_FIELD), sizeof *type->fields);
  if (!type->fields) return false;
  for (opd_pb_record record; next(&rest, TYPE_FIELD, &record);) {
    opd_pb_field *field = &type->fields[type->field_count++];
    opd_pb_record oneof = first(record.bytes, FIELD_ONEOF);
    *field = (opd_pb_field){.name = text(record.bytes, NAME),
                            .number = (uint32_t)first(record.bytes, FIELD_NUMBER).bits,
                            .kind = (opd_pb_kind)first(record.bytes, FIELD_KIND).bits,
                            .repeated = first(record.bytes, FIELD_LABEL).bits == LABEL_REPEATED,
                            .oneof = oneof.number ? (int)oneof.bits + 1 : 0};
    if (field->kind == OPD_PB_MESSAGE) field->type = type_in(record.bytes, FIELD_TYPE);
    if (!field->name) return false;
  }
  return true;
}

static bool add_service(const opd_pb_file *file, const char *package, opd_bytes rest) {
  const entry *service = add(&symbols, file, package, ".", rest);
  if (!service || !add_all(file, service->node.name, rest, SERVICE_METHOD)) return false;
  for (opd_pb_record record; next(&rest, SERVICE_METHOD, &record);) {
    entry *e = add(&paths, file, service->node.name, "/", record.bytes);
    if (!e) return false;
    e->method = (opd_pb_method){service->node.name,
                                strchr(e->node.name, '/') + 1,
                                type_in(record.bytes, METHOD_INPUT),
                                type_in(record.bytes, METHOD_OUTPUT),
                                first(record.bytes, STREAMS_IN).bits,
                                first(record.bytes, STREAMS_OUT).bits};
  }
  return true;
}

/* protoc puts a file after those that it imports. */
static bool add_file(opd_bytes descriptor) {
  opd_pb_file *file = opd_arena_alloc(arena, 1, sizeof *file);
  const opd_pb_file **imports =
      opd_arena_alloc(arena, count(descriptor, FILE_IMPORT), sizeof(opd_pb_file *));
  const entry *e = add(&files, file, "", "", descriptor);
  const char *package = text(descriptor, FILE_PACKAGE);
  if (!file || !imports || !e || !package) return false;
  *file = (opd_pb_file){e->node.name, descriptor, imports};
  opd_pb_record record;
  for (opd_bytes rest = descriptor; next(&rest, FILE_IMPORT, &record);)
    imports[file->import_count++] = opd_pb_find_file(record.bytes);
  if (!declare_types(file, package, descriptor, FILE_TYPE)) return false;
  for (opd_bytes rest = descriptor; next(&rest, FILE_SERVICE, &record);)
    if (!add_service(file, package, record.bytes)) return false;
  return add_all(file, package, descriptor, FILE_ENUM);
}

static bool load(void) {
  opd_bytes rest = {opd_pb_set_begin, (uintptr_t)opd_pb_set_end - (uintptr_t)opd_pb_set_begin};
  for (opd_pb_record record; next(&rest, SET_FILE, &record);)
    if (!add_file(record.bytes)) return false;
  for (opd_map_node *node = NULL; (node = opd_map_next(&symbols, node));) {
    entry *e = OPD_CONTAINER(node, entry, node);
    if (e->type.name && !define_type(&e->type, e->descriptor)) return false;
  }
  return true;
}

opd_status opd_pb_load(opd_error *err) {
  if (arena) return OPD_OK;
  arena = opd_arena_new();
  if (arena && load()) return OPD_OK;
  opd_map_clear(&files);
  opd_map_clear(&symbols);
  opd_map_clear(&paths);
  opd_arena_free(arena);
  arena = NULL;
  return opd_no_memory(err);
}

/* Finding */

const opd_pb_file *opd_pb_find_file(opd_bytes name) {
  const entry *e = find(&files, name);
  return e ? e->file : NULL;
}

const opd_pb_file *opd_pb_file_of(opd_bytes symbol) {
  const entry *e = find(&symbols, symbol);
  return e ? e->file : NULL;
}

const opd_pb_type *opd_pb_find_type(const char *name) {
  const entry *e = find(&symbols, opd_value_string(name).string);
  return e && e->type.name ? &e->type : NULL;
}

const opd_pb_method *opd_pb_find_method(opd_bytes path) {
  if (!path.len || path.at[0] != '/') return NULL;
  const entry *e = find(&paths, (opd_bytes){path.at + 1, path.len - 1});
  return e ? &e->method : NULL;
}

const opd_pb_field *opd_pb_field_named(const opd_pb_type *type, const char *name) {
  for (const opd_pb_field *field = type->fields; field < type->fields + type->field_count; field++)
    if (field->name[0] == name[0] && strcmp(field->name, name) == 0) return field;
  return NULL;
}

const opd_pb_field *opd_pb_field_numbered(const opd_pb_type *type, uint32_t number) {
  for (size_t i = 0; i < type->field_count; i++)
    if (type->fields[i].number == number) return &type->fields[i];
  return NULL;
}
