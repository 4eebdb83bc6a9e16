#include "impls.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "opd/library.h"

enum { MAX_NAME = 256 };
static const char blanks[] = " \t\n";

/* Copies the word at `text`, which ends at one of `ends`. Gives its length in the text. */
static size_t take_word(const char *text, const char *ends, char word[MAX_NAME]) {
  size_t len = strcspn(text, ends);
  (void)snprintf(word, MAX_NAME, "%.*s", (int)len, text);
  return len;
}

static opd_status visit_row(const opd_impl *row, const opd_impls_visitor *visitor, opd_error *err) {
  char op[MAX_NAME];
  char key[MAX_NAME];
  take_word(row->schema + strspn(row->schema, blanks), "( \t\n", op);
  bool defines = strchr(row->schema, '(');
  const char *keys = row->keys ? row->keys + strspn(row->keys, blanks) : "";
  if (!*keys != !row->kernel || (!*keys && !defines))
    return opd_invalid(err, "%s: a row needs both keys and a kernel, or else a schema alone", op);
  if (defines) OPD_TRY(visitor->define(visitor->arg, row->schema, err));
  for (; *keys; keys += strspn(keys, blanks)) {
    keys += take_word(keys, blanks, key);
    OPD_TRY_AT(visitor->add(visitor->arg, row, op, key, err), err, "%s", op);
  }
  return OPD_OK;
}

opd_status opd_impls_visit(const opd_impl *table, const opd_impls_visitor *visitor,
                           opd_error *err) {
  for (; table->schema; table++) OPD_TRY(visit_row(table, visitor, err));
  return OPD_OK;
}

opd_status opd_impls_load(const char *path, const opd_impl **table, opd_error *err) {
  char file[PATH_MAX]; /* dlopen would search the system's folders for a bare name */
  if (!realpath(path, file)) return opd_fail(err, OPD_NOT_FOUND, "%s", strerror(errno));
  void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!handle) return opd_invalid(err, "%s", dlerror());
  const opd_library *library = dlsym(handle, "opd_library_entry");
  dlclose(handle);
  if (!library) return opd_invalid(err, "not a kernel library: it has no OPD_LIBRARY");
  if (library->abi_version != OPD_ABI_VERSION)
    return opd_fail(err, OPD_FAILED_PRECONDITION,
                    "built for ABI version %d, but opd " OPD_VERSION
                    " has version %d; build it again with these headers",
                    library->abi_version, OPD_ABI_VERSION);
  *table = library->impls;
  return OPD_OK;
}
