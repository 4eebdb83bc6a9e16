#include "print.h"

#include "element.h"
#include "escape.h"

/* Tensors */

/* Past ELIDE_ABOVE elements, only the EDGE at each end of a dimension is shown. */
enum { ELIDE_ABOVE = 1000, EDGE = 3, LINE_WIDTH = 100 };

/* The index that is shown after `i`. */
static int64_t after(const opd_tensor *tensor, int dim, int64_t i) {
  bool skips = tensor->numel > ELIDE_ABOVE && i == EDGE - 1 && tensor->size[dim] > EDGE + EDGE;
  return skips ? tensor->size[dim] - EDGE : i + 1;
}

static int widest(const opd_tensor *tensor, int dim, int64_t offset) {
  if (dim == tensor->ndim)
    return (int)strlen(opd_element_print(opd_element_load(tensor, offset)).text);
  int width = 0;
  for (int64_t i = 0; i < tensor->size[dim]; i = after(tensor, dim, i)) {
    int inner = widest(tensor, dim + 1, offset + i * tensor->stride[dim]);
    if (inner > width) width = inner;
  }
  return width;
}

/* What goes before item number `shown` of a list. */
static void separate(const opd_tensor *tensor, int dim, int width, int64_t shown) {
  int per_line = (LINE_WIDTH - 2 * tensor->ndim) / (width + 2);
  if (dim == tensor->ndim - 1 && shown % per_line)
    printf(", ");
  else
    printf(",\n%s%*s", dim < tensor->ndim - 2 ? "\n" : "", dim + 1, "");
}

static void print_elements(const opd_tensor *tensor, int dim, int64_t offset, int width) {
  if (dim == tensor->ndim) {
    printf("%*s", width, opd_element_print(opd_element_load(tensor, offset)).text);
    return;
  }
  putchar('[');
  for (int64_t i = 0, shown = 0; i < tensor->size[dim]; i = after(tensor, dim, i)) {
    if (shown) separate(tensor, dim, width, shown);
    print_elements(tensor, dim + 1, offset + i * tensor->stride[dim], width);
    shown++;
    if (after(tensor, dim, i) == i + 1) continue;
    separate(tensor, dim, width, shown++);
    printf("...");
  }
  putchar(']');
}

static void print_tensor(const opd_tensor *tensor) {
  printf("%s %s", opd_dtype_name(tensor->dtype), opd_shape(tensor).text);
  if (tensor->device != OPD_CPU) printf(" on %s", opd_device_name(tensor->device));
  if (!tensor->data) return;
  putchar('\n');
  if (tensor->numel)
    print_elements(tensor, 0, 0, widest(tensor, 0, 0));
  else
    printf("[]");
}

/* Values */

static void print_items(const opd_value *value) {
  bool is_map = value->kind == OPD_VALUE_MAP;
  bool of_tensors = value->list.len && value->list.at->kind == OPD_VALUE_TENSOR;
  if (!of_tensors) putchar(is_map ? '{' : '[');
  for (size_t i = 0; i < value->list.len << is_map; i++) {
    if (i) printf("%s", of_tensors ? "\n\n" : is_map && i % 2 ? ": " : ", ");
    opctl_print_value(&value->list.at[i]);
  }
  if (!of_tensors) putchar(is_map ? '}' : ']');
}

void opctl_print_value(const opd_value *value) {
  switch (value->kind) {
    case OPD_VALUE_BOOL:
    case OPD_VALUE_INT:
    case OPD_VALUE_BIG_INT:
    case OPD_VALUE_FLOAT: printf("%s", opd_element_print(*value).text); break;
    case OPD_VALUE_STRING: opd_escape_write(stdout, value->string); break;
    case OPD_VALUE_TENSOR: print_tensor(value->tensor); break;
    case OPD_VALUE_LIST:
    case OPD_VALUE_MAP: print_items(value); break;
    default: printf("%s", opd_value_kind_name(value->kind)); break;
  }
}
