#include "ranges.h"

#include "exchange.h"
#include "local.h"
#include "staging.h"

enum { UNDER_WAY = 4 };

typedef struct {
  const opd_tensor *remote;
  const opd_tensor *from; /* NULL when reading */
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

static opd_status begin(const movement *m, piece *p, opd_error *err) {
  opd_handle *handle = opd_handle_of(m->remote);
  p->place = opd_staging_for_range(handle->client, m->remote->dtype, p->count);
  opd_tensor *elements = NULL;
  if (m->from && p->place)
    opd_local_gather_range(m->from, p->start, p->count, p->place->tensor->data);
  else if (m->from)
    OPD_TRY(cut(m->from, p, &elements, err));
  opd_draft draft = opd_draft_about(handle->client, handle, 3, err);
  opd_draft_set(&draft, "start", opd_value_int(p->start));
  if (!m->from) opd_draft_set(&draft, "count", opd_value_int(p->count));
  if (elements) opd_draft_set(&draft, "data", opd_value_tensor(elements));
  if (p->place) opd_draft_placed(&draft, m->from ? "from" : "into", p->place->tensor);
  opd_status status = opd_exchange_begin(&draft, m->from ? "write" : "get", &p->pending);
  opd_tensor_release(elements);
  if (status != OPD_OK) opd_staging_give(p->place);
  opd_exchange_send(handle->client); /* so that the two sides copy at the same time */
  return status;
}

static opd_status finish(const movement *m, piece *p, opd_error *err) {
  char *to = m->from ? NULL : m->to + (size_t)p->start * opd_dtype_size(m->remote->dtype);
  if (m->from || p->place) {
    opd_status status = opd_exchange_finish(&p->pending, NULL, err);
    if (status == OPD_OK && !m->from) opd_local_gather(p->place->tensor, to);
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

opd_status opd_ranges_read(const opd_tensor *remote, void *elements, opd_error *err) {
  return move(&(movement){remote, .to = elements}, err);
}
