#include "fusion.h"

static const struct {
  const char *op;
  opd_fuser *fuser;
} fusers[] = {
    {"aten::convolution", opd_fuse_convolution},
    {0},
};

opd_fuser *opd_fuser_for(const char *op) {
  size_t i = 0;
  while (fusers[i].op && strcmp(fusers[i].op, op) != 0) i++;
  return fusers[i].fuser;
}
