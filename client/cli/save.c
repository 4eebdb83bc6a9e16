#include "save.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "npy.h"

typedef struct {
  const char *path; /* as it was typed */
  const opd_value *content;
  enum { A_FILE, A_STREAM, STANDARD_OUTPUT } kind;
  mode_t mode;
  char target[PATH_MAX]; /* with links followed, so that they stay links */
  char draft[PATH_MAX];  /* beside the target; empty unless it exists */
} output;

static opd_status cannot_write(const output *o, opd_error *err) {
  return opd_fail(err, OPD_DATA_LOSS, "cannot write '%s': %s", o->path, strerror(errno));
}

static bool is_standard_output(const struct stat *file) {
  struct stat out;
  return fstat(STDOUT_FILENO, &out) == 0 && out.st_dev == file->st_dev &&
         out.st_ino == file->st_ino;
}

static bool locate_new_file(output *o) {
  const char *slash = strrchr(o->path, '/');
  const char *name = slash ? slash + 1 : o->path;
  char folder[PATH_MAX];
  (void)snprintf(folder, sizeof folder, "%.*s.", (int)(name - o->path), o->path);
  if (!*name || !realpath(folder, o->target)) return false;
  size_t len = strlen(o->target);
  if (len + 1 + strlen(name) >= sizeof o->target) return (errno = ENAMETOOLONG), false;
  (void)snprintf(o->target + len, sizeof o->target - len, "/%s", name);
  mode_t mask = umask(0);
  umask(mask);
  o->mode = 0666 & ~mask;
  return true;
}

/* Sets errno if it fails. */
static bool locate(output *o) {
  struct stat about;
  if (strcmp(o->path, "-") == 0) {
    o->kind = STANDARD_OUTPUT;
    return true;
  }
  if (stat(o->path, &about) != 0) return errno == ENOENT && locate_new_file(o);
  o->mode = about.st_mode & 0777;
  o->kind = is_standard_output(&about) ? STANDARD_OUTPUT
            : S_ISREG(about.st_mode)   ? A_FILE
                                       : A_STREAM;
  return o->kind != A_FILE || (access(o->path, W_OK) == 0 && realpath(o->path, o->target));
}

static opd_status plan(output *outputs, size_t count, opd_error *err) {
  for (output *o = outputs; o < outputs + count; o++) {
    if (!locate(o)) return cannot_write(o, err);
    if (o->kind == STANDARD_OUTPUT && isatty(STDOUT_FILENO))
      return opd_invalid(err, "--out %s would write binary data to a terminal", o->path);
    for (const output *earlier = outputs; o->kind == A_FILE && earlier < o; earlier++)
      if (strcmp(earlier->target, o->target) == 0)
        return opd_invalid(err, "--out names '%s' twice", o->path);
  }
  return OPD_OK;
}

static opd_status write_to(FILE *to, const output *o, opd_error *err) {
  if (!to) return cannot_write(o, err);
  if (o->content->kind == OPD_VALUE_BYTES)
    (void)fwrite(o->content->string.at, 1, o->content->string.len, to);
  else
    opctl_npy_write(to, o->content->tensor);
  bool written = fflush(to) == 0 && !ferror(to) && (o->kind != A_FILE || fsync(fileno(to)) == 0);
  opd_status status = written ? OPD_OK : cannot_write(o, err);
  if (to != stdout) (void)fclose(to);
  return status;
}

static opd_status write_draft(output *o, opd_error *err) {
  int folder = (int)(strrchr(o->target, '/') - o->target);
  (void)snprintf(o->draft, sizeof o->draft, "%.*s/.opctl-XXXXXX", folder, o->target);
  int fd = mkstemp(o->draft);
  if (fd < 0) {
    *o->draft = '\0';
    return cannot_write(o, err);
  }
  (void)fchmod(fd, o->mode); /* some file systems have no modes */
  return write_to(fdopen(fd, "wb"), o, err);
}

static opd_status replace_files(output *outputs, size_t count, opd_error *err) {
  opd_status status = OPD_OK;
  for (output *o = outputs; o < outputs + count && status == OPD_OK; o++)
    if (o->kind == A_FILE) status = write_draft(o, err);
  for (const output *o = outputs; o < outputs + count; o++) {
    if (!*o->draft) continue;
    if (status == OPD_OK && rename(o->draft, o->target) != 0) status = cannot_write(o, err);
    if (status != OPD_OK) unlink(o->draft);
  }
  return status;
}

opd_status opctl_save(opd_list paths, const opd_value *contents, opd_arena *arena, opd_error *err) {
  output *outputs = opd_arena_alloc(arena, paths.len, sizeof *outputs);
  if (!outputs) return opd_no_memory(err);
  for (size_t i = 0; i < paths.len; i++) outputs[i] = (output){paths.at[i].string.at, &contents[i]};
  OPD_TRY(plan(outputs, paths.len, err));
  for (const output *o = outputs; o < outputs + paths.len; o++)
    if (o->kind != A_FILE)
      OPD_TRY(write_to(o->kind == A_STREAM ? fopen(o->path, "wbe") : stdout, o, err));

  /* Signals wait until no draft is left. A limit on file size is to be an error like any other. */
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  (void)signal(SIGXFSZ, SIG_IGN);
  sigprocmask(SIG_BLOCK, &all, &before);
  opd_status status = replace_files(outputs, paths.len, err);
  sigprocmask(SIG_SETMASK, &before, NULL);
  return status;
}
