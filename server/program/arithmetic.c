/* Arithmetic on numbers, with Python's meaning. A bool counts as an integer. */
#include <math.h>

#include "steps.h"

static bool is_whole(const opd_value *x) { return x->kind != OPD_VALUE_FLOAT; }
static int64_t whole(const opd_value *x) {
  return x->kind == OPD_VALUE_BOOL ? x->boolean : x->integer;
}
static bool is_true(const opd_value *x) { return opd_value_number(x) != 0; }

static opd_status overflow(opd_error *err) {
  return opd_invalid(err, "the result is past 64 bits");
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *out) {
  for (*out = 1; exponent; exponent >>= 1) {
    if ((exponent & 1) && __builtin_mul_overflow(*out, base, out)) return true;
    if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return true;
  }
  return false;
}

static opd_status on_integers(opd_opcode opcode, int64_t a, int64_t b, opd_value *out,
                              opd_error *err) {
  int64_t result = 0;
  bool overflows = false;
  switch (opcode) {
    case OPD_OP_ADD: overflows = __builtin_add_overflow(a, b, &result); break;
    case OPD_OP_SUB: overflows = __builtin_sub_overflow(a, b, &result); break;
    case OPD_OP_MUL: overflows = __builtin_mul_overflow(a, b, &result); break;
    case OPD_OP_POW: overflows = power_overflows(a, b, &result); break;
    case OPD_OP_FLOORDIV:
      overflows = a == INT64_MIN && b == -1;
      if (!overflows) result = a / b - (a % b != 0 && (a < 0) != (b < 0));
      break;
    default:
      result = b == -1 ? 0 : a % b;
      if (result != 0 && (result < 0) != (b < 0)) result += b;
  }
  *out = opd_value_int(result);
  return overflows ? overflow(err) : OPD_OK;
}

static double on_floats(opd_opcode opcode, double a, double b) {
  switch (opcode) {
    case OPD_OP_ADD: return a + b;
    case OPD_OP_SUB: return a - b;
    case OPD_OP_MUL: return a * b;
    case OPD_OP_TRUEDIV: return a / b;
    case OPD_OP_POW: return pow(a, b);
    default: break;
  }
  double rest = fmod(a, b);
  bool crosses = rest != 0 && (rest < 0) != (b < 0);
  if (opcode == OPD_OP_FLOORDIV) return round((a - rest) / b) - crosses;
  return crosses ? rest + b : copysign(rest, b);
}

static opd_status calculate(opd_opcode opcode, const opd_value *x, opd_value *out, opd_error *err) {
  double a = opd_value_number(x);
  double b = opd_value_number(x + 1);
  bool divides = opcode == OPD_OP_FLOORDIV || opcode == OPD_OP_MOD || opcode == OPD_OP_TRUEDIV;
  bool inverts = opcode == OPD_OP_POW && b < 0;
  if ((divides && b == 0) || (inverts && a == 0)) return opd_invalid(err, "division by zero");
  if (is_whole(x) && is_whole(x + 1) && opcode != OPD_OP_TRUEDIV && !inverts)
    return on_integers(opcode, whole(x), whole(x + 1), out, err);
  *out = opd_value_float(on_floats(opcode, a, b));
  return OPD_OK;
}

static opd_status to_integer(const opd_value *x, double (*rounding)(double), opd_value *out,
                             opd_error *err) {
  double rounded = is_whole(x) ? 0 : rounding(x->real);
  if (!(rounded >= -0x1p63 && rounded < 0x1p63)) return overflow(err);
  *out = opd_value_int(is_whole(x) ? whole(x) : (int64_t)rounded);
  return OPD_OK;
}

/* A long double holds any integer or double exactly. */
static long double exact(const opd_value *x) {
  return is_whole(x) ? (long double)whole(x) : x->real;
}

opd_status opd_run_arithmetic(opd_opcode opcode, const opd_value *x, opd_value *out,
                              opd_error *err) {
  const opd_value *y = x + 1;
  switch (opcode) {
    case OPD_OP_FLOOR: return to_integer(x, floor, out, err);
    case OPD_OP_CEIL: return to_integer(x, ceil, out, err);
    case OPD_OP_TRUNC: return to_integer(x, trunc, out, err);
    case OPD_OP_ROUND: return to_integer(x, nearbyint, out, err);
    case OPD_OP_SQRT:
      if (exact(x) < 0) return opd_invalid(err, "the square root of a negative number");
      *out = opd_value_float(sqrt(opd_value_number(x)));
      break;
    case OPD_OP_FLOAT: *out = opd_value_float(opd_value_number(x)); break;
    case OPD_OP_MIN: *out = exact(y) < exact(x) ? *y : *x; break;
    case OPD_OP_MAX: *out = exact(y) > exact(x) ? *y : *x; break;
    case OPD_OP_EQ: *out = opd_value_bool(exact(x) == exact(y)); break;
    case OPD_OP_NE: *out = opd_value_bool(exact(x) != exact(y)); break;
    case OPD_OP_LT: *out = opd_value_bool(exact(x) < exact(y)); break;
    case OPD_OP_LE: *out = opd_value_bool(exact(x) <= exact(y)); break;
    case OPD_OP_GT: *out = opd_value_bool(exact(x) > exact(y)); break;
    case OPD_OP_GE: *out = opd_value_bool(exact(x) >= exact(y)); break;
    case OPD_OP_AND: *out = is_true(x) ? *y : *x; break;
    case OPD_OP_OR: *out = is_true(x) ? *x : *y; break;
    case OPD_OP_NOT: *out = opd_value_bool(!is_true(x)); break;
    case OPD_OP_CHOOSE: *out = is_true(x) ? x[1] : x[2]; break;
    default: return calculate(opcode, x, out, err);
  }
  return OPD_OK;
}
