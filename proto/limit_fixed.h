/* limit_fixed.h: the rows of the table of limits that have no flag, because they size an array or
 * are part of a format. See limit.h. */
#ifndef OPD_LIMIT_FIXED_H
#define OPD_LIMIT_FIXED_H

enum {
  OPD_MAX_CODE_SIZE = 32 << 20,
  OPD_MAX_WIDTH = 65536,
  OPD_MAX_OPERAND_DEPTH = 8,
  OPD_MAX_OPERAND_STRING = 4096,
  OPD_MAX_SAFETENSORS_HEADER = 16 << 20,
  OPD_MAX_PARSED_HEADER = 20 * OPD_MAX_SAFETENSORS_HEADER, /* one full of ordinary tensors fits */
  OPD_MAX_JSON_DEPTH = 32,
  OPD_MAX_VALUE_DEPTH = 2 * OPD_MAX_OPERAND_DEPTH,
  OPD_MAX_OVERLOADS = 128, /* a call may try each */
  OPD_MAX_LEVELS = 64,     /* a rule may recurse through each, on one coroutine's stack */
  OPD_MAX_TAPE_OPERANDS = 1 << 19,
  OPD_MAX_TAPE_BYTES = 16 << 20,
  OPD_MAX_PARTS = 65536,
  OPD_MAX_PROGRAM_NAME = 100,
  OPD_MAX_READABLE = 16384, /* a float's shortest decimal takes microseconds of the loop */
  OPD_MAX_UNREAD_REFLECTION = 4 << 20,
  OPD_MAX_SERIES_NAME = 200,
  OPD_JOURNAL_SIZE = 16384,
};

/* clang-format off */
#define OPD_FIXED_LIMITS(X) /* name, unit, value, what it bounds */ \
  X(max_schema, "BYTES", OPD_MAX_SCHEMA_SIZE, "bytes in a schema") \
  X(max_arguments, "N", OPD_MAX_ARGUMENTS, "arguments of a schema, and likewise returns") \
  X(max_type_depth, "N", OPD_MAX_TYPE_DEPTH, "nesting of a type") \
  X(max_list_size, "N", OPD_MAX_FIXED_SIZE, "the N of a type such as int[N]") \
  X(max_alias_sets, "N", OPD_MAX_ALIAS_SETS, "alias sets in a type") \
  X(max_overloads, "N", OPD_MAX_OVERLOADS, "overloads of one name") \
  X(max_all_keys, "N", OPD_MAX_OWN_KEYS, "keys that all clients create") \
  X(max_layer_name, "BYTES", OPD_MAX_LAYER_NAME, "bytes in the name of a key, backend or mode") \
  X(max_levels, "N", OPD_MAX_LEVELS, "nested vmap levels") \
  X(max_parts, "N", OPD_MAX_PARTS, "tensors that one operator splits a tensor into") \
  X(max_program_name, "BYTES", OPD_MAX_PROGRAM_NAME, "bytes in the name of a program") \
  X(max_code, "BYTES", OPD_MAX_CODE_SIZE, "bytes that a program assembles or disassembles to") \
  X(max_width, "N", OPD_MAX_WIDTH, "operands of an instruction, and likewise outputs") \
  X(max_operand_depth, "N", OPD_MAX_OPERAND_DEPTH, "nesting of an operand's lists") \
  X(max_operand_string, "BYTES", OPD_MAX_OPERAND_STRING, "bytes in a string of a program") \
  X(max_value_depth, "N", OPD_MAX_VALUE_DEPTH, "nesting of the lists that a program builds") \
  X(max_header, "BYTES", OPD_MAX_SAFETENSORS_HEADER, "bytes in a safetensors header") \
  X(max_header_memory, "BYTES", OPD_MAX_PARSED_HEADER, "memory for parsing such a header") \
  X(max_header_depth, "N", OPD_MAX_JSON_DEPTH, "nesting of such a header") \
  X(max_trace_operands, "N", OPD_MAX_TAPE_OPERANDS, "instructions and operands of a trace") \
  X(max_trace_data, "BYTES", OPD_MAX_TAPE_BYTES, "bytes in the tensors and strings of a trace") \
  X(max_unread_calls, "N", OPD_JOURNAL_SIZE, "calls kept for watches, past which they lose some") \
  X(max_series_name, "BYTES", OPD_MAX_SERIES_NAME, \
    "bytes in an operator's name, past which metrics count it as 'other'") \
  X(max_passed, "N", OPD_MAX_DESCRIPTORS, "descriptors that wait on one connection") \
  X(max_ring, "BYTES", 1 << OPD_RING_MAX_ORDER, "bytes in a ring, each way") \
  X(max_as_values, "N", OPD_MAX_READABLE, "elements and rows of a gRPC result as values") \
  X(max_unread_reflection, "BYTES", OPD_MAX_UNREAD_REFLECTION, \
    "unread answers of gRPC reflection on one connection")
/* clang-format on */

#endif
