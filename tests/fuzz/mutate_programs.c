/* libFuzzer's mutations of bytes seldom leave a program that links. So most of those of a text
 * replace an operand, or add an instruction that reads the registers above it. */
#include <ctype.h>
#include <stdio.h>

#include "code.h"
#include "daemon.h"
#include "draw.h"
#include "element.h"

typedef struct {
  opd_bytes above; /* the text before the change */
  uint64_t state;
  char added[1024];
  size_t len;
} change;

static size_t below(change *c, size_t bound) { return fuzz_random(&c->state) % bound; }

static void add_bytes(change *c, const char *bytes, size_t len) {
  if (len > sizeof c->added - c->len) return;
  memcpy(c->added + c->len, bytes, len);
  c->len += len;
}

static void add(change *c, const char *text) { add_bytes(c, text, strlen(text)); }

static size_t word_length(const char *at, const char *end) {
  const char *from = at;
  while (at < end && (isalnum((unsigned char)*at) || (*at && strchr("%_.-", *at)))) at++;
  return (size_t)(at - from);
}

static void add_register(change *c) {
  const char *end = c->above.at + c->above.len;
  const char *at = memrchr(c->above.at, '%', c->above.len - below(c, c->above.len / 2 + 1));
  if (at)
    add_bytes(c, at, word_length(at, end));
  else
    add(c, "%x");
}

static void add_number(change *c) {
  size_t pick = below(c, 1000);
  opd_value number = opd_value_int(pick < 600 ? (int64_t)(pick % 5) - 1 : fuzz_odd_int(pick));
  add(c, opd_element_print(pick < 850 ? number : opd_value_float(fuzz_odd_float(pick))).text);
}

static void add_operand(change *c, opd_type_kind kind) {
  static const char *const others[] = {"None", "True", "False", "[]", "\"int64\"", "\"meta\""};
  if (below(c, 8) == 0) kind = (opd_type_kind)below(c, OPD_TYPE_OPTIONAL + 1);
  if (kind == OPD_TYPE_TENSOR) {
    add_register(c);
  } else if (kind == OPD_TYPE_BOOL) {
    add(c, others[1 + below(c, 2)]);
  } else if (kind <= OPD_TYPE_SCALAR) {
    add_number(c);
  } else if (kind == OPD_TYPE_LIST) {
    opd_type_kind item = below(c, 3) ? OPD_TYPE_INT : OPD_TYPE_TENSOR;
    add(c, "[");
    for (size_t n = 1 + below(c, 2); n; n--) add_operand(c, item), add(c, ",");
    add(c, "]");
  } else {
    add(c, others[kind == OPD_TYPE_OPTIONAL ? 0 : below(c, FUZZ_COUNT(others))]);
  }
}

static void add_outputs(change *c, size_t count) {
  for (size_t i = 0; i < count; i++) {
    add(c, "%r");
    add(c, opd_element_print(opd_value_int((int64_t)below(c, 1000))).text);
    add(c, i + 1 < count ? ", " : " = ");
  }
}

static void add_call(change *c) {
  const opd_operator *op = opd_registry_next_operator(NULL);
  for (size_t n = below(c, opd_registry_operator_count()); n; n--)
    op = opd_registry_next_operator(op);
  add_outputs(c, op->schema->nreturns);
  add(c, "call ");
  add(c, op->schema->name);
  add(c, "(");
  for (const opd_argument *arg = op->schema->args; arg < op->schema->args + op->schema->nargs;
       arg++) {
    if (arg->default_value && below(c, 3)) continue;
    add(c, arg->name);
    add(c, "=");
    add_operand(c, arg->type->kind);
    add(c, ",");
  }
  add(c, ")\n");
}

static void add_instruction(change *c) {
  const opd_opcode_row *row = &opd_opcodes[below(c, OPD_OPCODE_END)];
  if (!row->name || below(c, 2)) {
    add_call(c);
    return;
  }
  add_outputs(c, strlen(row->outputs));
  add(c, row->name);
  add(c, " ");
  for (const char *letter = row->operands; *letter; letter++) {
    if (islower((unsigned char)*letter) && below(c, 2)) break;
    add_operand(c, *letter == 'T' || below(c, 2) ? OPD_TYPE_TENSOR : OPD_TYPE_SCALAR);
    add(c, ",");
  }
  add(c, "\n");
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
  char *text = (char *)data;
  change c = {.state = (uint64_t)seed << 32};
  if (!memmem(text, size, "program(", strlen("program(")) || below(&c, 4) == 0)
    return LLVMFuzzerMutate(data, size, max_size);
  fuzz_daemon_start();
  bool adds = below(&c, 2);
  size_t at = below(&c, size);
  while (at && !(adds ? text[at - 1] == '\n' : text[at] == '%' || isdigit(data[at]))) at--;
  size_t removed = adds ? 0 : word_length(text + at, text + size);
  c.above = (opd_bytes){text, at};
  if (adds)
    add_instruction(&c);
  else
    add_operand(&c, text[at] == '%' ? OPD_TYPE_TENSOR : OPD_TYPE_SCALAR);
  if (size - removed + c.len > max_size) return LLVMFuzzerMutate(data, size, max_size);
  memmove(text + at + c.len, text + at + removed, size - at - removed);
  memcpy(text + at, c.added, c.len);
  return size - removed + c.len;
}
