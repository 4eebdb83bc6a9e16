/* The schema parser. An input is a schema's text. Its canonical text must read back as the same
 * schema: see Note [Canonical text reads back]. */
#include "fuzz.h"
#include "schema.h"

static bool same_type(const opd_type *a, const opd_type *b) {
  return a->kind == b->kind && a->fixed_size == b->fixed_size && strcmp(a->text, b->text) == 0 &&
         (!a->element || same_type(a->element, b->element));
}

static void compare(const opd_argument *a, const opd_argument *b, size_t count) {
  for (; count--; a++, b++) {
    FUZZ_REQUIRE(strcmp(a->name, b->name) == 0 && same_type(a->type, b->type));
    FUZZ_REQUIRE(a->keyword_only == b->keyword_only && a->written == b->written);
    FUZZ_REQUIRE(a->aliased == b->aliased && a->aliases == b->aliases);
    FUZZ_REQUIRE(!a->default_value == !b->default_value);
    FUZZ_REQUIRE(!a->default_value || fuzz_same(a->default_value, b->default_value));
  }
}

static void check_reads_back(const opd_schema *schema) {
  size_t len = strlen(schema->text);
  if (len > OPD_MAX_SCHEMA_SIZE) return;
  opd_schema *again;
  FUZZ_OK(opd_schema_parse(schema->text, len, &again, &fuzz_err));
  FUZZ_REQUIRE(strcmp(schema->text, again->text) == 0 && strcmp(schema->name, again->name) == 0);
  FUZZ_REQUIRE(schema->nargs == again->nargs && schema->nreturns == again->nreturns);
  compare(schema->args, again->args, schema->nargs);
  compare(schema->returns, again->returns, schema->nreturns);
  opd_schema_free(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  opd_schema *schema;
  opd_schema *of_rule;
  if (!fuzz_accepted(opd_schema_parse((const char *)data, size, &schema, &fuzz_err))) return 0;
  check_reads_back(schema);
  if (fuzz_accepted(opd_schema_of_rule(schema, &of_rule, &fuzz_err))) {
    FUZZ_REQUIRE(of_rule->nargs >= schema->nargs && of_rule->nreturns >= schema->nreturns);
    opd_schema_free(of_rule);
  }
  opd_schema_free(schema);
  return 0;
}
