/* The ring. An input is where the cursors start, and a series of moves by either end. While both
 * are honest, bytes arrive in order and no wake-up is lost. Once something else has written to the
 * memory, an end must still keep within its queue and its caller's buffer. */
#include <stdlib.h>

#include "fuzz.h"
#include "ring.h"

enum { ORDER = OPD_RING_MIN_ORDER, CAPACITY = 1 << ORDER, LONGEST = 2 * CAPACITY, PERIOD = 251 };

/* The header's words, as docs/protocol.md gives them: four for each queue, 128 bytes apart. */
enum { WRITTEN, READ, WORDS_PER_QUEUE = 4, WORD_COUNT = 8, APART = 128 };

typedef struct {
  opd_ring ring;
  size_t sent, received;
  int awaits; /* it sleeps, until the other end says to wake it */
} end;

typedef struct {
  char *memory;
  end ends[2];
  bool honest;
} pair;

static char pattern[LONGEST + PERIOD]; /* byte i of a stream is i % PERIOD */

static void set_word(const pair *p, size_t word, uint32_t value) {
  memcpy(p->memory + word * APART, &value, sizeof value);
}

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static void write_some(pair *p, end *self, end *other, size_t len, size_t cut) {
  char *from = pattern + self->sent % PERIOD;
  cut = least(cut, len);
  struct iovec vectors[] = {{from, cut}, {NULL, 0}, {from + cut, len - cut}};
  bool ready = opd_ring_is_ready(&self->ring, OPD_RING_ROOM);
  bool wake = false;
  ssize_t moved = opd_ring_write(&self->ring, vectors, FUZZ_COUNT(vectors), &wake);
  FUZZ_REQUIRE(moved >= -1 && moved <= (ssize_t)least(len, CAPACITY));
  FUZZ_REQUIRE(!ready || !len || moved != 0); /* else the daemon would spin */
  if (p->honest)
    FUZZ_REQUIRE(moved == (ssize_t)least(len, CAPACITY - (self->sent - other->received)));
  if (moved > 0) self->sent += (size_t)moved;
  if (wake) other->awaits = 0;
}

static void read_some(pair *p, end *self, end *other, size_t len) {
  char *to = malloc(len + !len);
  FUZZ_REQUIRE(to);
  bool ready = opd_ring_is_ready(&self->ring, OPD_RING_INPUT);
  bool wake = false;
  ssize_t moved = opd_ring_read(&self->ring, to, len, &wake);
  FUZZ_REQUIRE(moved >= -1 && moved <= (ssize_t)least(len, CAPACITY));
  FUZZ_REQUIRE(!len || ready == (moved != 0));
  if (p->honest) {
    FUZZ_REQUIRE(moved == (ssize_t)least(len, other->sent - self->received));
    FUZZ_REQUIRE(memcmp(to, pattern + self->received % PERIOD, (size_t)moved) == 0);
  }
  if (moved > 0) self->received += (size_t)moved;
  if (wake) other->awaits = 0;
  free(to);
}

/* A cursor near a true one is likelier to pass for true. */
static void vandalise(pair *p, const end *self, opd_bytes *input) {
  uint32_t how = fuzz_take(input, 1);
  uint32_t near = how & 8 ? self->ring.written : self->ring.read;
  set_word(p, how % WORD_COUNT,
           how & 16 ? fuzz_take(input, 4) : near + (uint32_t)(int16_t)fuzz_take(input, 2));
  p->honest = false;
}

static void move(pair *p, opd_bytes *input) {
  uint32_t choice = fuzz_take(input, 1);
  end *self = &p->ends[choice & 1];
  end *other = &p->ends[~choice & 1];
  size_t len = fuzz_take(input, 2) % LONGEST;
  int wanted = 1 + (int)(len % 3);
  choice >>= 1;
  if (choice < 50)
    write_some(p, self, other, len, (size_t)choice * choice);
  else if (choice < 100)
    read_some(p, self, other, len);
  else if (choice < 116)
    self->awaits = opd_ring_doze(&self->ring, wanted) ? wanted : 0;
  else if (choice < 124)
    opd_ring_rouse(&self->ring), self->awaits = 0;
  else
    vandalise(p, self, input);
  FUZZ_REQUIRE(!p->honest || !opd_ring_is_ready(&other->ring, other->awaits));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  for (size_t i = pattern[1] ? sizeof pattern : 0; i < sizeof pattern; i++)
    pattern[i] = (char)(i % PERIOD);
  opd_bytes input = {(const char *)data, size};
  pair p = {aligned_alloc(OPD_RING_HEADER, opd_ring_size(ORDER)), .honest = true};
  FUZZ_REQUIRE(p.memory);
  memset(p.memory, 0, OPD_RING_HEADER);
  uint32_t start = 0 - fuzz_take(&input, 2); /* as if nearly 4 GiB had passed each way */
  for (size_t i = 0; i < 2; i++) {
    opd_ring *ring = &p.ends[i].ring;
    opd_ring_init(ring, p.memory, ORDER, i ? OPD_RING_DAEMON : OPD_RING_CLIENT);
    ring->read = ring->written = start;
    set_word(&p, i * WORDS_PER_QUEUE + WRITTEN, start);
    set_word(&p, i * WORDS_PER_QUEUE + READ, start);
  }
  while (input.len) move(&p, &input);
  free(p.memory);
  return 0;
}
