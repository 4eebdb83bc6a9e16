#include "segment.h"
#include "discard.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

opd_status opd_segment_create(size_t size, opd_segment *out, int *fd, opd_error *err) {
  struct rlimit file_size; /* past it, ftruncate raises SIGXFSZ */
  if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && size > file_size.rlim_cur)
    return opd_fail(err, OPD_RESOURCE_EXHAUSTED,
                    "cannot make a segment of %zu bytes: it is past the limit on a file's size",
                    size);
  *fd = memfd_create("opd", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  bool made = *fd >= 0 && ftruncate(*fd, (off_t)size) == 0 &&
              fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
  opd_status status =
      made ? opd_segment_map(*fd, size, false, out, err)
           : opd_fail(err, OPD_RESOURCE_EXHAUSTED, "cannot make a segment of %zu bytes: %s", size,
                      strerror(errno));
  if (status != OPD_OK && *fd >= 0) close(*fd);
  return status;
}

/* The size is read after the seal, so it can only have grown since. */
static opd_status check(int fd, size_t size, opd_error *err) {
  int seals = fcntl(fd, F_GET_SEALS);
  if (seals < 0 || !(seals & F_SEAL_SHRINK))
    return opd_invalid(err, "the descriptor is not a memfd sealed with F_SEAL_SHRINK");
  /* A hole in huge pages raises SIGBUS when there are none left to fill it. */
  struct statfs system;
  if (fstatfs(fd, &system) != 0 || system.f_type != TMPFS_MAGIC)
    return opd_invalid(err, "the memfd must not be made with MFD_HUGETLB");
  struct stat file;
  if (fstat(fd, &file) != 0 || (size_t)file.st_size < size)
    return opd_invalid(err, "the memfd is shorter than the %zu bytes claimed", size);
  return size ? OPD_OK : opd_invalid(err, "a segment must have at least one byte");
}

opd_status opd_segment_map(int fd, size_t size, bool read_only, opd_segment *out, opd_error *err) {
  OPD_TRY(check(fd, size, err));
  void *data = mmap(NULL, size, PROT_READ | (read_only ? 0 : PROT_WRITE), MAP_SHARED, fd, 0);
  if (data == MAP_FAILED)
    return opd_fail(err, errno == ENOMEM ? OPD_RESOURCE_EXHAUSTED : OPD_INVALID_ARGUMENT,
                    "cannot map a segment of %zu bytes for %s: %s", size,
                    read_only ? "reading" : "writing", strerror(errno));
  *out = (opd_segment){data, size};
  return OPD_OK;
}

void opd_segment_unmap(opd_segment *segment) {
  if (segment->data) opd_discard_mapping(segment->data, segment->size);
  *segment = (opd_segment){0};
}

void opd_segment_shed(const opd_segment *segment, size_t offset) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  size_t start = (offset + page - 1) / page * page;
  if (start < segment->size)
    madvise((char *)segment->data + start, segment->size - start, MADV_DONTNEED);
}
