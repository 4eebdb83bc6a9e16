/* Between code and a Program of program.proto, by way of Note [Protobuf as values].
 *
 * Protobuf messages that follow one another are one message, with their lists joined. So both
 * directions take a field at a time, and only one instruction is ever held as values. */
#include <inttypes.h>

#include "code_parts.h"
#include "record.h"
#include "transcode.h"

enum { VERSION = 1 };
/* An operand is at most a map of two pairs, and a list. So this holds the widest instruction. */
enum { MAX_PART_VALUES = 8 * OPD_MAX_WIDTH };
enum { FIELD_VERSION = 1, FIELD_SIGNATURE, FIELD_REGISTERS, FIELD_INSTRUCTIONS };

/* The field of an Operand that holds each kind of literal. */
static const char *const literal_fields[] = {[OPD_VALUE_BOOL] = "bool",
                                             [OPD_VALUE_INT] = "int",
                                             [OPD_VALUE_FLOAT] = "float",
                                             [OPD_VALUE_STRING] = "string"};

/* Decoding */

typedef struct {
  opd_arena *arena;
  opd_error *err;
  opd_code *code;
  opd_pacer *pacer;
  const char **registers;
  opd_instruction *instructions;
} reader;

static int64_t integer_in(const opd_value *map, const char *key) {
  const opd_value *value = opd_value_get(map, key);
  return value ? value->integer : 0;
}

/* Leaves `out` as it is if there is no value. */
static opd_status read_name(reader *r, const opd_value *value, const char **out) {
  if (!value) return OPD_OK;
  if (strlen(value->string.at) < value->string.len) return opd_invalid(r->err, "a name has a NUL");
  *out = opd_arena_string(r->arena, value->string.at, value->string.len);
  return *out ? OPD_OK : opd_no_memory(r->err);
}

static opd_status read_operands(reader *r, opd_list list, const opd_operand **out, size_t *count);

static opd_status read_operand(reader *r, const opd_value *map, opd_operand *out) {
  *out = (opd_operand){.kind = OPD_LITERAL};
  OPD_TRY(read_name(r, opd_value_get(map, "keyword"), &out->keyword));
  const opd_value *value = opd_value_get(map, "register");
  if (value) {
    out->kind = OPD_REGISTER;
    out->reg = (size_t)value->integer;
    return OPD_OK;
  }
  value = opd_value_get(map, "list");
  if (value) {
    out->kind = OPD_OPERAND_LIST;
    return read_operands(r, value->list, &out->list.at, &out->list.len);
  }
  for (int kind = OPD_VALUE_BOOL; !value && kind <= OPD_VALUE_STRING; kind++)
    value = opd_value_get(map, literal_fields[kind]);
  out->literal = value ? *value : opd_value_none();
  if (out->literal.kind != OPD_VALUE_STRING) return OPD_OK;
  opd_bytes *text = &out->literal.string;
  text->at = opd_arena_string(r->arena, text->at, text->len);
  return text->at ? OPD_OK : opd_no_memory(r->err);
}

static opd_status read_operands(reader *r, opd_list list, const opd_operand **out, size_t *count) {
  opd_operand *operands = opd_arena_alloc(r->arena, list.len, sizeof *operands);
  if (!operands) return opd_no_memory(r->err);
  for (size_t i = 0; i < list.len; i++) OPD_TRY(read_operand(r, &list.at[i], &operands[i]));
  *out = operands;
  *count = list.len;
  return OPD_OK;
}

static opd_status read_instruction(reader *r, const opd_value *map, opd_instruction *out) {
  int64_t opcode = integer_in(map, "opcode");
  if (opcode <= 0 || opcode >= OPD_OPCODE_END)
    return opd_invalid(r->err, "unknown opcode %" PRId64, opcode);
  *out = (opd_instruction){
      .opcode = (opd_opcode)opcode, .noutputs = (size_t)integer_in(map, "outputs"), .source = ""};
  OPD_TRY(read_name(r, opd_value_get(map, "op"), &out->op));
  OPD_TRY(read_name(r, opd_value_get(map, "source"), &out->source));
  return read_operands(r, opd_value_get(map, "operands")->list, &out->operands, &out->noperands);
}

/* `part` is a Program with one record. */
static opd_status read_part(reader *r, const opd_value *part) {
  opd_code *code = r->code;
  opd_list names = opd_value_get(part, "registers")->list;
  opd_list instructions = opd_value_get(part, "instructions")->list;
  if (names.len) return read_name(r, names.at, &r->registers[code->nregisters++]);
  if (!instructions.len) return read_name(r, opd_value_get(part, "signature"), &code->signature);
  size_t index = code->ninstructions++;
  OPD_TRY_AT(read_instruction(r, instructions.at, &r->instructions[index]), r->err,
             "instruction %zu", index);
  return OPD_OK;
}

/* Checks the version, and makes room. It is alone in knowing a field by its number, since a newer
 * file need not fit today's schema. */
static opd_status survey(reader *r, opd_bytes rest) {
  uint64_t version = 0;
  size_t registers = 0, instructions = 0;
  for (opd_pb_record record; opd_pb_take_record(&rest, &record);) {
    if (record.number == FIELD_VERSION && record.wire == PB_WT_VARINT) version = record.bits;
    registers += record.number == FIELD_REGISTERS;
    instructions += record.number == FIELD_INSTRUCTIONS;
  }
  if (!version) return opd_invalid(r->err, "the bytes are not a program: they have no version");
  if (version > VERSION)
    return opd_fail(r->err, OPD_FAILED_PRECONDITION,
                    "the program has format version %" PRIu64
                    ", and this opd reads up to version %d; upgrade opd",
                    version, VERSION);
  if (rest.len) return opd_invalid(r->err, "the program's bytes are corrupt or cut short");
  r->registers = (const char **)opd_arena_alloc(r->arena, registers, sizeof *r->registers);
  r->instructions = opd_arena_alloc(r->arena, instructions, sizeof *r->instructions);
  return r->registers && r->instructions ? OPD_OK : opd_no_memory(r->err);
}

static opd_status read_program(reader *r, opd_bytes rest) {
  size_t size = rest.len;
  OPD_TRY(survey(r, rest));
  *r->code = (opd_code){"", r->registers, 0, r->instructions, 0};
  const opd_pb_type *type = opd_pb_find_type("opd.v1.Program");
  opd_pb_record record;
  for (const char *at = rest.at; opd_pb_take_record(&rest, &record); at = rest.at) {
    OPD_TRY(opd_code_pause(r->pacer, size + opd_arena_size(r->arena)));
    opd_pb_decoder decoder = {opd_arena_new(), MAX_PART_VALUES, r->err};
    if (!decoder.arena) return opd_no_memory(r->err);
    opd_value part;
    opd_status status = opd_pb_decode(&decoder, type, (opd_bytes){at, rest.at - at}, &part);
    if (decoder.values > MAX_PART_VALUES) status = opd_code_too_wide(r->err);
    if (status == OPD_OK) status = read_part(r, &part);
    opd_arena_free(decoder.arena);
    OPD_TRY(status);
  }
  return OPD_OK;
}

/* The file leaves out what follows from the rest. */
static opd_status number_outputs(reader *r) {
  opd_schema *schema;
  OPD_TRY_AT(opd_code_parse_signature(opd_value_string(r->code->signature).string, &schema, r->err),
             r->err, "the signature");
  size_t next = schema->nargs;
  opd_schema_free(schema);
  for (size_t i = 0; i < r->code->ninstructions; i++) {
    r->instructions[i].output = next;
    next += r->instructions[i].noutputs;
  }
  return OPD_OK;
}

opd_status opd_code_decode(opd_arena *arena, opd_bytes bytes, opd_pacer *pacer, opd_code *out,
                           opd_error *err) {
  if (bytes.len > OPD_MAX_CODE_SIZE) return opd_code_too_large(err);
  OPD_TRY(opd_pb_load(err));
  /* The bytes are read twice, and may be in memory that a client can still write. */
  opd_arena *scratch = opd_arena_new();
  bytes.at = scratch ? opd_arena_string(scratch, bytes.at, bytes.len) : NULL;
  reader r = {arena, err, out, pacer};
  opd_status status = bytes.at ? read_program(&r, bytes) : opd_no_memory(err);
  opd_arena_free(scratch);
  OPD_TRY(status);
  OPD_TRY(number_outputs(&r));
  return opd_code_check(out, pacer, err);
}

/* Encoding */

static opd_value name_or_none(const char *name) {
  return name && *name ? opd_value_string(name) : opd_value_none();
}

/* False if memory ran out. */
static bool make_operands(opd_arena *arena, const opd_operand *operands, size_t count,
                          opd_value *out) {
  enum { PAIRS = 2 };
  opd_value *maps = opd_arena_alloc(arena, count, (1 + 2 * PAIRS) * sizeof *maps);
  if (!maps) return false;
  *out = opd_value_list(maps, count);
  for (size_t i = 0; i < count; i++) {
    const opd_operand *operand = &operands[i];
    opd_value *pairs = &maps[count + i * 2 * PAIRS];
    maps[i] = opd_value_map(pairs, PAIRS);
    pairs[0] = opd_value_string("keyword");
    pairs[1] = name_or_none(operand->keyword);
    if (operand->kind == OPD_REGISTER) {
      pairs[2] = opd_value_string("register");
      pairs[3] = opd_value_int((int64_t)operand->reg);
    } else if (operand->kind == OPD_OPERAND_LIST) {
      pairs[2] = opd_value_string("list");
      if (!make_operands(arena, operand->list.at, operand->list.len, &pairs[3])) return false;
    } else if (operand->literal.kind == OPD_VALUE_NONE) {
      maps[i].list.len--;
    } else {
      pairs[2] = opd_value_string(literal_fields[operand->literal.kind]);
      pairs[3] = operand->literal;
    }
  }
  return true;
}

static opd_status put_field(opd_outbox *outbox, const char *name, opd_value value, opd_error *err) {
  opd_value pair[] = {opd_value_string(name), value}, part = OPD_VALUE_PAIRS(pair);
  OPD_TRY(opd_pb_encode_bare(outbox, opd_pb_find_type("opd.v1.Program"), &part, err));
  return outbox->size > OPD_MAX_CODE_SIZE ? opd_code_too_large(err) : OPD_OK;
}

static opd_status put_instruction(opd_outbox *outbox, const opd_instruction *in, opd_error *err) {
  opd_arena *scratch = opd_arena_new();
  opd_value operands = opd_value_none();
  bool made = scratch && make_operands(scratch, in->operands, in->noperands, &operands);
  opd_value outputs = in->noutputs ? opd_value_int((int64_t)in->noutputs) : opd_value_none();
  opd_value pairs[] = {opd_value_string("opcode"),   opd_value_int(in->opcode),
                       opd_value_string("op"),       name_or_none(in->op),
                       opd_value_string("operands"), operands,
                       opd_value_string("outputs"),  outputs,
                       opd_value_string("source"),   name_or_none(in->source)};
  opd_value map = OPD_VALUE_PAIRS(pairs);
  opd_status status =
      made ? put_field(outbox, "instructions", opd_value_list(&map, 1), err) : opd_no_memory(err);
  opd_arena_free(scratch);
  return status;
}

static opd_status put_program(opd_outbox *outbox, const opd_code *code, opd_pacer *pacer,
                              opd_error *err) {
  OPD_TRY(put_field(outbox, "version", opd_value_int(VERSION), err));
  OPD_TRY(put_field(outbox, "signature", opd_value_string(code->signature), err));
  for (size_t i = 0; i < code->nregisters; i++) {
    opd_value name = opd_value_string(code->registers[i]);
    OPD_TRY(put_field(outbox, "registers", opd_value_list(&name, 1), err));
    OPD_TRY(opd_code_pause(pacer, outbox->size));
  }
  for (size_t i = 0; i < code->ninstructions; i++) {
    OPD_TRY(put_instruction(outbox, &code->instructions[i], err));
    OPD_TRY(opd_code_pause(pacer, outbox->size));
  }
  return OPD_OK;
}

static opd_status drain(opd_outbox *outbox, opd_arena *arena, opd_bytes *out, opd_error *err) {
  char *at = opd_arena_alloc(arena, outbox->size, 1);
  if (!at) return opd_no_memory(err);
  *out = (opd_bytes){at, outbox->size};
  for (struct iovec chunk; opd_outbox_peek(outbox, &chunk, 1); at += chunk.iov_len) {
    memcpy(at, chunk.iov_base, chunk.iov_len);
    opd_outbox_sent(outbox, chunk.iov_len);
  }
  return OPD_OK;
}

opd_status opd_code_encode(opd_arena *arena, const opd_code *code, opd_pacer *pacer,
                           opd_bytes *bytes, opd_error *err) {
  OPD_TRY(opd_pb_load(err));
  opd_outbox outbox = {0};
  opd_status status = put_program(&outbox, code, pacer, err);
  if (status == OPD_OK) status = drain(&outbox, arena, bytes, err);
  opd_outbox_clear(&outbox);
  return status;
}

opd_file_kind opd_code_file_kind(opd_bytes start) {
  size_t len = start.len < OPD_FILE_START ? start.len : OPD_FILE_START;
  /* The length of a safetensors header has zeros for its upper half, and can start with anything.
   */
  if (len == OPD_FILE_START && memcmp(start.at + 4, "\0\0\0\0", 4) == 0) return OPD_MODEL_FILE;
  if (len && start.at[0] == (FIELD_VERSION << 3 | PB_WT_VARINT)) return OPD_PROGRAM_FILE;
  /* A NUL is let by, so that the assembler can refuse UTF-16 by name. */
  for (size_t i = 0; i < len; i++)
    if ((unsigned char)start.at[i] < ' ' && !strchr("\t\r\n", start.at[i])) return OPD_MODEL_FILE;
  return OPD_TEXT_FILE;
}
