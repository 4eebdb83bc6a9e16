#include "ranges.h"

#include <errno.h>
#include <unistd.h>

#include "exchange.h"
#include "local.h"
#include "staging.h"

enum { UNDER_WAY = 4 };

typedef struct {
  const opd_tensor *remote;
  const opd_tensor *from; /* one of these three is set */
  const int *file;
  char *to;
} movement;

typedef struct {
  opd_pending pending;
  int64_t start;
  int64_t count;
  opd_place *place; /* NULL if its elements take the socket */
} piece;

/* Gives the piece's elements as a tensor: a view if they are adjacent, and else a copy. */
static opd_status cut(const opd_tensor *from, const piece *p, opd_tensor **out, opd_error *err) {
  if (opd_tensor_is_contiguous(from))
    return opd_tensor_view(from, 1, &p->count, NULL, from->offset + p->start, out, err);
  OPD_TRY(opd_tensor_from_array(from->dtype, 1, &p->count, NULL, out, err));
  opd_local_gather_range(from, p->start, p->count, (*out)->data);
  return OPD_OK;
}

static opd_status read_file(int file, const piece *p, char *to, opd_error *err) {
  for (int64_t done = 0; done < p->count;) {
    ssize_t got = pread(file, to + done, (size_t)(p->count - done), p->start + done);
    if (got == 0) return opd_fail(err, OPD_DATA_LOSS, "it shrank while it was read");
    if (got < 0 && errno != EINTR) return opd_fail(err, OPD_DATA_LOSS, "%s", strerror(errno));
    if (got > 0) done += got;
  }
  return OPD_OK;
}

/* Puts the elements to be written in the piece's place, or if it has none, in a new tensor. */
static opd_status fill(const movement *m, const piece *p, opd_tensor **out, opd_error *err) {
  if (m->file) {
    if (!p->place) OPD_TRY(opd_tensor_from_array(OPD_U8, 1, &p->count, NULL, out, err));
    return read_file(*m->file, p, (p->place ? p->place->tensor : *out)->data, err);
  }
  if (!p->place) return cut(m->from, p, out, err);
  opd_local_gather_range(m->from, p->start, p->count, p->place->tensor->data);
  return OPD_OK;
}

static opd_status begin(const movement *m, piece *p, opd_error *err) {
  opd_handle *handle = opd_handle_of(m->remote);
  p->place = opd_staging_for_range(handle->client, m->remote->dtype, p->count);
  opd_tensor *elements = NULL;
  opd_status status = m->to ? OPD_OK : fill(m, p, &elements, err);
  if (status == OPD_OK) {
    opd_draft draft = opd_draft_about(handle->client, handle, 3, err);
    opd_draft_set(&draft, "start", opd_value_int(p->start));
    if (m->to) opd_draft_set(&draft, "count", opd_value_int(p->count));
    if (elements) opd_draft_set(&draft, "data", opd_value_tensor(elements));
    if (p->place) opd_draft_placed(&draft, m->to ? "into" : "from", p->place->tensor);
    status = opd_exchange_begin(&draft, m->to ? "get" : "write", &p->pending);
  }
  opd_tensor_release(elements);
  if (status != OPD_OK) opd_staging_give(p->place);
  opd_exchange_send(handle->client); /* so that the two sides copy at the same time */
  return status;
}

static opd_status finish(const movement *m, piece *p, opd_error *err) {
  char *to = m->to ? m->to + (size_t)p->start * opd_dtype_size(m->remote->dtype) : NULL;
  if (!to || p->place) {
    opd_status status = opd_exchange_finish(&p->pending, NULL, err);
    if (status == OPD_OK && to) opd_local_gather(p->place->tensor, to);
    opd_staging_give(p->place);
    return status;
  }
  opd_tensor *got;
  OPD_TRY(opd_exchange_finish_tensor(&p->pending, &got, err));
  bool fits = got->data && got->dtype == m->remote->dtype && got->numel == p->count;
  if (fits) opd_local_gather(got, to);
  opd_tensor_release(got);
  return fits ? OPD_OK
              : opd_fail(err, OPD_INTERNAL, "the daemon sent another range than was asked");
}

static opd_status move(const movement *m, opd_error *err) {
  const opd_client *client = opd_handle_of(m->remote)->client;
  int64_t step = (int64_t)(client->allowance.piece / opd_dtype_size(m->remote->dtype));
  piece ring[UNDER_WAY];
  size_t begun = 0;
  size_t finished = 0;
  opd_status status = OPD_OK;
  for (int64_t start = 0; status == OPD_OK && (start < m->remote->numel || finished < begun);) {
    int64_t left = m->remote->numel - start;
    if (left == 0 || begun - finished == UNDER_WAY) {
      status = finish(m, &ring[finished++ % UNDER_WAY], err);
      continue;
    }
    piece *next = &ring[begun % UNDER_WAY];
    *next = (piece){.start = start, .count = left < step ? left : step};
    start += next->count;
    status = begin(m, next, err);
    begun += status == OPD_OK;
  }
  opd_error later; /* the first failure is the one to report */
  while (finished < begun) (void)finish(m, &ring[finished++ % UNDER_WAY], &later);
  return status;
}

opd_status opd_ranges_write(const opd_tensor *remote, const opd_tensor *local, opd_error *err) {
  return move(&(movement){remote, .from = local}, err);
}

opd_status opd_ranges_write_file(const opd_tensor *remote, int file, opd_error *err) {
  return move(&(movement){remote, .file = &file}, err);
}

opd_status opd_ranges_read(const opd_tensor *remote, void *elements, opd_error *err) {
  if (remote->numel && !elements) return opd_invalid(err, "there is no room for the elements");
  return move(&(movement){remote, .to = elements}, err);
}
