#include "fusion.h"

static const struct {
  const char *op;
  opd_fuser *fuser;
  const char *callee;
} fusers[] = {
    {"aten::convolution", opd_fuse_convolution},
    {"aten::conv2d", opd_fuse_convolution, "aten::convolution"},
    {"aten::linear", opd_fuse_product},
    {"aten::addmm", opd_fuse_product},
    {"aten::mm", opd_fuse_product},
    {"aten::matmul", opd_fuse_product},
    {0},
};

static size_t row_of(const char *op) {
  size_t i = 0;
  while (fusers[i].op && strcmp(fusers[i].op, op) != 0) i++;
  return i;
}

opd_fuser *opd_fuser_for(const char *op) { return fusers[row_of(op)].fuser; }

const char *opd_fuser_callee(const char *op) { return fusers[row_of(op)].callee; }
