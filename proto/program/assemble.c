/* From text to code, in one pass. */
#include <stdio.h>
#include <stdlib.h>

#include "code_parts.h"
#include "line.h"
#include "map.h"
#include "schema_scan.h"
#include "utf8.h"

/* Items of one size, until it is known how many the arena must hold. */
typedef struct {
  char *at;
  size_t len, capacity; /* in bytes */
} pile;

typedef struct {
  opd_map_node node;
  size_t index, line;
} named_register;

typedef struct {
  opd_line line;
  opd_pacer *pacer;
  size_t number; /* of the line */
  size_t width;  /* its operands so far */
  const char *signature;
  bool returned;
  opd_arena *scratch;
  opd_map registers;
  size_t readable; /* how many registers the lines above have set */
  pile names, instructions;
  pile operands; /* of the lists that are open, the innermost last */
} assembler;

static opd_status push(assembler *a, pile *onto, const void *item, size_t size) {
  if (onto->len + size > onto->capacity) {
    size_t capacity = 2 * (onto->len + size);
    char *grown = realloc(onto->at, capacity);
    if (!grown) return opd_no_memory(a->line.err);
    *onto = (pile){grown, onto->len, capacity};
  }
  memcpy(onto->at + onto->len, item, size);
  onto->len += size;
  return OPD_OK;
}

/* Moves all but the first `keep` bytes to the arena. NULL if memory ran out. */
static const void *settle(assembler *a, pile *from, size_t keep) {
  void *items = opd_arena_alloc(a->line.arena, from->len - keep, 1);
  if (items && from->at) memcpy(items, from->at + keep, from->len - keep);
  from->len = keep;
  return items;
}

static opd_status keep_text(assembler *a, opd_bytes text, const char **out) {
  *out = opd_arena_string(a->line.arena, text.at, text.len);
  return *out ? OPD_OK : opd_no_memory(a->line.err);
}

/* Registers */

static const named_register *find_register(const assembler *a, opd_bytes name) {
  opd_map_node *node = opd_map_find_name(&a->registers, name.at, name.len);
  return node ? OPD_CONTAINER(node, named_register, node) : NULL;
}

static opd_status set_register(assembler *a, opd_bytes name) {
  OPD_TRY(opd_code_check_string(name, "a register's name", a->line.err));
  const named_register *earlier = find_register(a, name);
  if (earlier)
    return opd_invalid(a->line.err, "%%%.*s was already set on line %zu", OPD_SPAN(name),
                       earlier->line);
  const char *kept;
  OPD_TRY(keep_text(a, name, &kept));
  named_register *added = opd_arena_alloc(a->scratch, 1, sizeof *added);
  if (!added) return opd_no_memory(a->line.err);
  *added = (named_register){.index = a->registers.count, .line = a->number};
  opd_map_add_name(&a->registers, &added->node, kept, name.len);
  return push(a, &a->names, (const void *)&kept, sizeof kept);
}

static opd_status read_register_name(assembler *a, opd_bytes *out) {
  *out = opd_line_word(&a->line, OPD_REGISTER_CHARS);
  return out->len ? OPD_OK : opd_line_fail(&a->line, "a name after '%'");
}

/* Operands */

static opd_status read_list(assembler *a, char closer, int depth, const opd_operand **items,
                            size_t *count);

static opd_status read_operand(assembler *a, int depth, opd_operand *out) {
  opd_line *line = &a->line;
  opd_line ahead = *line;
  opd_bytes word = opd_line_word(&ahead, OPD_KEYWORD_CHARS);
  *out = (opd_operand){.kind = OPD_LITERAL};
  if (word.len && opd_line_accept(&ahead, '=')) {
    OPD_TRY(keep_text(a, word, &out->keyword));
    *line = ahead;
  }
  if (opd_line_accept(line, '[')) {
    if (depth == OPD_MAX_OPERAND_DEPTH) return opd_code_too_deep(line->err);
    out->kind = OPD_OPERAND_LIST;
    return read_list(a, ']', depth + 1, &out->list.at, &out->list.len);
  }
  if (!opd_line_accept(line, '%')) return opd_line_literal(line, &out->literal);
  OPD_TRY(read_register_name(a, &word));
  const named_register *found = find_register(a, word);
  if (!found || found->index >= a->readable)
    return opd_invalid(line->err, "%%%.*s is not set by an earlier line", OPD_SPAN(word));
  out->kind = OPD_REGISTER;
  out->reg = found->index;
  return OPD_OK;
}

/* With no `closer`, a list runs up to the source or the end of the line. */
static bool closes(opd_line *line, char closer) {
  if (closer) return opd_line_accept(line, closer);
  return opd_line_peek(line) == '@' || !opd_line_peek(line);
}

static opd_status read_list(assembler *a, char closer, int depth, const opd_operand **items,
                            size_t *count) {
  size_t outer = a->operands.len;
  for (*count = 0; !closes(&a->line, closer); ++*count) {
    if (*count && !opd_line_accept(&a->line, ','))
      return opd_line_fail(&a->line, closer == ']' ? "',' or ']'" : closer ? "',' or ')'" : "','");
    if (*count && closes(&a->line, closer)) break;
    if (++a->width > OPD_MAX_WIDTH) return opd_code_too_wide(a->line.err);
    opd_operand operand;
    OPD_TRY(read_operand(a, depth, &operand));
    OPD_TRY(push(a, &a->operands, &operand, sizeof operand));
  }
  *items = settle(a, &a->operands, outer);
  return *items ? OPD_OK : opd_no_memory(a->line.err);
}

/* Lines */

static opd_status read_outputs(assembler *a, opd_instruction *in) {
  in->output = a->readable = a->registers.count;
  while (opd_line_accept(&a->line, '%')) {
    opd_bytes name;
    OPD_TRY(read_register_name(a, &name));
    OPD_TRY(set_register(a, name));
    if (++in->noutputs > OPD_MAX_WIDTH) return opd_code_too_wide(a->line.err);
    if (!opd_line_accept(&a->line, ',')) break;
  }
  return !in->noutputs || opd_line_accept(&a->line, '=') ? OPD_OK : opd_line_fail(&a->line, "'='");
}

static opd_status read_opcode(assembler *a, opd_instruction *in) {
  opd_bytes word = opd_line_word(&a->line, OPD_OPERATOR_CHARS);
  if (!word.len) return opd_line_fail(&a->line, "an instruction");
  for (in->opcode = 0; in->opcode < OPD_OPCODE_END; in->opcode++)
    if (opd_opcodes[in->opcode].name && opd_span_is(word, opd_opcodes[in->opcode].name))
      return OPD_OK;
  char next = opd_line_peek(&a->line);
  return opd_invalid(a->line.err, "unknown instruction '%.*s'%s", OPD_SPAN(word),
                     next == '('   ? "; put 'call' before an operator"
                     : next == '=' ? "; put '%' before a register"
                                   : "");
}

static opd_status read_source(assembler *a, opd_instruction *in) {
  if (!opd_line_accept(&a->line, '@')) {
    char text[32];
    snprintf(text, sizeof text, OPD_DEFAULT_SOURCE, a->number);
    return keep_text(a, opd_value_string(text).string, &in->source);
  }
  opd_bytes source;
  OPD_TRY(opd_line_string(&a->line, &source));
  in->source = source.at;
  return strlen(source.at) == source.len ? OPD_OK
                                         : opd_invalid(a->line.err, "the source has a NUL");
}

static opd_status read_instruction(assembler *a) {
  opd_line *line = &a->line;
  if (a->returned) return opd_line_fail(line, "nothing after 'return'");
  opd_instruction in = {0};
  a->width = 0;
  OPD_TRY(read_outputs(a, &in));
  OPD_TRY(read_opcode(a, &in));
  if (in.opcode == OPD_OP_CALL) {
    opd_bytes op = opd_line_word(line, OPD_OPERATOR_CHARS);
    if (!op.len) return opd_line_fail(line, "an operator");
    OPD_TRY(keep_text(a, op, &in.op));
  }
  bool is_call = opd_code_is_call(in.opcode);
  if (is_call && !opd_line_accept(line, '(')) return opd_line_fail(line, "'('");
  OPD_TRY(read_list(a, is_call ? ')' : '\0', 0, &in.operands, &in.noperands));
  OPD_TRY(read_source(a, &in));
  if (opd_line_peek(line)) return opd_line_fail(line, "the end of the line");
  OPD_TRY(opd_code_check_instruction(&in, line->err));
  a->returned = in.opcode == OPD_OP_RETURN;
  return push(a, &a->instructions, &in, sizeof in);
}

/* Holds a signature to the rules of the other lines where a schema's are different: it blanks a
 * trailing comma, and names a stray character. */
static opd_status prepare_signature(opd_line line, char *text) {
  opd_scanner scan;
  for (opd_scan_start(&scan, text, strlen(text), line.err); scan.kind != OPD_TOKEN_END;) {
    line.at = opd_scan_next(&scan).at;
    if (*line.at & 0x80) return opd_line_fail(&line, "a signature");
    if (*line.at == ',' && opd_scan_is(&scan, ")")) text[line.at - text] = ' ';
  }
  return OPD_OK;
}

static opd_status read_signature(assembler *a) {
  opd_line rest = a->line;
  if (!opd_span_is(opd_line_word(&rest, OPD_KEYWORD_CHARS), "program"))
    return opd_line_fail(&a->line, "'program(' and its arguments");
  if (opd_line_peek(&rest) != '(') return opd_line_fail(&rest, "'('");
  char *text = opd_arena_string(a->scratch, rest.at, strlen(rest.at));
  if (!text) return opd_no_memory(rest.err);
  if (strlen(text) <= OPD_MAX_SCHEMA_SIZE) OPD_TRY(prepare_signature(rest, text));
  opd_schema *schema;
  OPD_TRY(opd_code_parse_signature(opd_value_string(text).string, &schema, rest.err));
  opd_status status =
      keep_text(a, opd_value_string(opd_code_signature_of(schema)).string, &a->signature);
  for (size_t i = 0; status == OPD_OK && i < schema->nargs; i++)
    status = set_register(a, opd_value_string(schema->args[i].name).string);
  opd_schema_free(schema);
  return status;
}

static opd_status read_line(assembler *a, opd_bytes text) {
  size_t valid = opd_utf8_valid(text.at, text.len);
  if (valid < text.len)
    return opd_invalid(a->line.err, "the byte 0x%02x is not UTF-8; save the text as UTF-8",
                       (unsigned char)text.at[valid]);
  if (strlen(text.at) < text.len) return opd_invalid(a->line.err, "the text has a NUL byte");
  a->line.at = text.at;
  if (!opd_line_peek(&a->line)) return OPD_OK;
  return a->signature ? read_instruction(a) : read_signature(a);
}

static size_t bytes_held(const assembler *a) {
  return opd_arena_size(a->line.arena) + opd_arena_size(a->scratch) + a->names.capacity +
         a->instructions.capacity + a->operands.capacity;
}

static opd_status read_text(assembler *a, opd_bytes text, opd_code *out) {
  opd_error *err = a->line.err;
  char *at = a->scratch ? opd_arena_string(a->scratch, text.at, text.len) : NULL;
  if (!at) return opd_no_memory(err);
  char *end = at + text.len;
  if (text.len >= 2 &&
      (!at[0] || !at[1] || !memcmp(at, "\xff\xfe", 2) || !memcmp(at, "\xfe\xff", 2)))
    return opd_invalid(err, "the text is UTF-16, or is not text; save it as UTF-8");
  if (strncmp(at, "\xef\xbb\xbf", 3) == 0) at += 3;
  while (at < end) {
    opd_bytes line = {at, 0};
    for (; at < end && *at != '\n' && *at != '\r'; at++) line.len++;
    size_t ending = at[0] == '\r' && at[1] == '\n' ? 2 : 1;
    *at = '\0';
    at += ending;
    a->number++;
    OPD_TRY_AT(read_line(a, line), err, "line %zu", a->number);
    OPD_TRY(opd_code_pause(a->pacer, bytes_held(a)));
  }
  if (!a->signature) return opd_invalid(err, "the text is empty; it must start with 'program('");
  if (!a->returned)
    return opd_invalid(err, "line %zu: the program does not end with 'return'", a->number);
  *out = (opd_code){.signature = a->signature,
                    .nregisters = a->registers.count,
                    .ninstructions = a->instructions.len / sizeof *out->instructions};
  out->registers = (const char *const *)settle(a, &a->names, 0);
  out->instructions = settle(a, &a->instructions, 0);
  return out->registers && out->instructions ? OPD_OK : opd_no_memory(err);
}

opd_status opd_code_assemble(opd_arena *arena, opd_bytes text, opd_pacer *pacer, opd_code *out,
                             opd_error *err) {
  if (text.len > OPD_MAX_CODE_SIZE) return opd_code_too_large(err);
  assembler a = {.line = {.arena = arena, .err = err}, .pacer = pacer, .scratch = opd_arena_new()};
  opd_status status = read_text(&a, text, out);
  free(a.names.at);
  free(a.instructions.at);
  free(a.operands.at);
  opd_map_clear(&a.registers);
  opd_arena_free(a.scratch);
  return status;
}
