/* source.h: makes a program of what a client sends, or of a model file. */
#ifndef OPD_SOURCE_H
#define OPD_SOURCE_H

#include "program.h"

/* With neither `text` nor `code`, `file` must be a model file. What is absent is NULL. */
typedef struct {
  const opd_bytes *text, *code;
  const opd_bytes *file; /* of safetensors; someone may change it meanwhile */
  /* Asked first for each weight. It leaves `*out` NULL if it has none of that name. */
  opd_weight_finder *find;
  void *arg;
  bool only_verify;
} opd_source;

opd_status opd_source_load(opd_ctx *cx, const opd_source *source, opd_program **out);
opd_status opd_source_load_file(opd_ctx *cx, const char *path, opd_program **out);

#endif
