/* Segments, and their descriptors' way over a socket. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "descriptors.h"
#include "segment.h"
#include "unit.h"

static void pass(int socket, int fd) {
  opd_descriptors leaving = {0};
  char byte = 0;
  assert_true(opd_descriptors_add(&leaving, fd));
  assert_int_equal(opd_descriptors_send(&leaving, socket, &(struct iovec){&byte, 1}, 1), 1);
  assert_int_equal(leaving.count, 0);
}

static void a_segment_that_was_passed_shows_the_same_bytes(void **state) {
  (void)state;
  opd_error err;
  opd_segment mine;
  opd_segment theirs;
  opd_descriptors arrived = {0};
  int fd;
  int ends[2];
  char byte;
  assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
  assert_int_equal(opd_segment_create(100, &mine, &fd, &err), OPD_OK);
  pass(ends[0], fd);
  assert_int_equal(opd_descriptors_receive(&arrived, ends[1], &byte, 1), 1);
  fd = opd_descriptors_take(&arrived);
  assert_int_equal(opd_descriptors_take(&arrived), -1);
  assert_int_equal(opd_segment_map(fd, 101, false, &theirs, &err), OPD_INVALID_ARGUMENT);
  assert_string_equal(err.message, "the memfd is shorter than the 101 bytes claimed");
  assert_int_equal(opd_segment_map(fd, 100, true, &theirs, &err), OPD_OK);
  ((char *)mine.data)[99] = 7;
  assert_int_equal(((char *)theirs.data)[99], 7);
  opd_segment_unmap(&mine);
  opd_segment_unmap(&theirs);
  close(fd);
  close(ends[0]);
  close(ends[1]);
}

static void a_file_that_could_shrink_is_refused(void **state) {
  (void)state;
  opd_error err;
  opd_segment segment;
  int fd = memfd_create("unsealed", MFD_ALLOW_SEALING);
  assert_int_equal(ftruncate(fd, 100), 0);
  assert_int_equal(opd_segment_map(fd, 100, false, &segment, &err), OPD_INVALID_ARGUMENT);
  assert_string_equal(err.message, "the descriptor is not a memfd sealed with F_SEAL_SHRINK");
  close(fd);
}

static void a_descriptor_past_the_queues_end_fails_the_read(void **state) {
  (void)state;
  opd_descriptors arrived = {0};
  int ends[2];
  char byte;
  assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
  for (int i = 0; i <= OPD_MAX_DESCRIPTORS; i++) {
    pass(ends[0], memfd_create("unclaimed", 0));
    assert_int_equal(opd_descriptors_receive(&arrived, ends[1], &byte, 1),
                     i < OPD_MAX_DESCRIPTORS ? 1 : -1);
  }
  assert_int_equal(errno, EMFILE);
  opd_descriptors_clear(&arrived);
  close(ends[0]);
  close(ends[1]);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_segment_that_was_passed_shows_the_same_bytes),
      cmocka_unit_test(a_file_that_could_shrink_is_refused),
      cmocka_unit_test(a_descriptor_past_the_queues_end_fails_the_read),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
