/* What suits each operator. See Note [Plausible, then odd].
 *
 * A hint is a series of numbers: a digit is itself, `-` is -1, and `*` is the call's shape, which
 * is the first few of `abcde`. The other letters are
 *   k s p l   a window's size, stride, padding and dilation;  x y  how many fit along c and d
 *   g         groups;  B E  b and e times that
 *   n         the elements of the shape;  z  its last size;  h  c * d;  K  b * k * k;  L  x * y
 *   D         a dimension;  O  another;  S  the size of the first;  i  an index along it
 *   P         a permutation of the dimensions;  R  the shape but for its last size, then 1
 *   ?         0, 1 or 2
 * A tensor's hint may start with `#` for indices, `@` for offsets, or `!` for a mask. */
#include "draw.h"

/* The first row with a part of the operator's name and one of those argument names counts. */
static const struct {
  const char *op, *arguments, *hint;
} hints[] = {
    /* clang-format off */
    {"conv1d", "input", "aBc"}, {"conv1d", "weight", "Ebk"},
    {"conv_transpose1d", "input", "aBc"}, {"conv_transpose1d", "weight", "Bek"},
    {"conv3d", "input", "aBcd3"}, {"conv3d", "weight", "Ebkk1"},
    {"conv_transpose3d", "input", "aBcd3"}, {"conv_transpose3d", "weight", "Bekk1"},
    {"conv_transpose", "weight", "Bekk"},
    {"conv", "input", "aBcd"}, {"conv", "weight", "Ebkk"}, {"conv", "bias bias_sizes", "E"},
    {"conv", "grad_output", "aExy"}, {"conv", "output_padding", "0"},
    {"conv", "stride", "s"}, {"conv", "padding", "p"}, {"conv", "dilation", "l"},
    {"col2im", "self", "aKL"}, {"col2im", "output_size", "cd"},
    {"adaptive", "grad_output", "abek"}, {"pool", "grad_output", "abxy"}, {"pool", "indices", "#abxy"},
    {"pool", "stride", "s"}, {"pool", "padding", "p"}, {"pool1d", "output_size", "e"},
    {"2im", "stride", "s"}, {"2im", "padding", "p"}, {"im2", "stride", "s"}, {"im2", "padding", "p"},
    {"im2", "self", "abcd"}, {"pad", "padding", "?"}, {"pad", "pad", "?p"},
    {"1d", "self input", "abc"}, {"3d", "self input", "abcde"}, {"2d", "self input", "abcd"},
    {"2d", "grid", "aek2"}, {"1d", "output_size", "e"}, {"2d", "output_size", "ek"},
    {"3d", "output_size", "eka"}, {"upsample", "scale_factors", "sk"},
    {"pixel_", "self", "a4cd"},
    {"attention", "query", "aBcd"}, {"attention", "key value", "abed"},
    {"attention", "attn_mask", "ce"}, {"attention", "dropout_p", "0"},
    {"group_norm", "input grad_out", "aBcd"}, {"group_norm", "weight bias C", "B"},
    {"group_norm", "mean rstd", "ag"}, {"group_norm", "N", "a"}, {"group_norm", "HxW", "h"},
    {"batch_norm", "weight bias running_mean running_var", "b"},
    {"instance_norm", "weight bias running_mean running_var", "b"},
    {"_norm", "weight bias normalized_shape", "z"}, {"layer_norm", "mean rstd", "R"},
    {"nll_loss", "self", "ab"}, {"nll_loss", "target", "#a"}, {"nll_loss", "weight", "b"},
    {"nll_loss", "grad_output total_weight", ""},
    {"cross_entropy", "self", "ab"}, {"cross_entropy", "target", "#a"}, {"cross_entropy", "weight", "b"},
    {"embedding", "weight", "ab"}, {"embedding", "indices", "#c"}, {"embedding", "offsets", "@d"},
    {"embedding", "per_sample_weights", "c"}, {"embedding", "grad_output", "cb"},
    {"embedding", "num_weights", "a"},
    {"cdist", "x1", "abc"}, {"cdist", "x2", "adc"}, {"pdist", "self", "ab"},
    {"baddbmm", "self", "abd"}, {"bmm", "batch1 self", "abc"}, {"bmm", "batch2 mat2", "acd"},
    {"addmm_", "self", "ac"}, {"addmm", "self", "c"},
    {"mm", "self mat1", "ab"}, {"mm", "mat2", "bc"},
    {"addmv", "self", "a"}, {"mv", "self mat", "ab"}, {"mv", "vec", "b"},
    {"matmul", "other", "ze"}, {"linear", "weight", "ez"}, {"linear", "bias", "e"},
    {"dot", "self tensor other", "a"}, {"outer", "self vec2", "a"},
    {"::isnan", "out", "!*"}, {"::isinf", "out", "!*"}, {"opd::", "self", "2a"}, {"opd::", "dim", "0"},
    {"multinomial", "self", "ab"}, {"one_hot", "self", "#*"},
    {"index_select", "index", "#e"}, {"index_", "index", "#S"}, {"index_", "source", "*"},
    {"index", "indices", "#e"},
    {"index_put", "values", ""}, {"masked_fill", "value", ""}, {"fill", "value", ""},
    {"item", "self", "1"}, {"_local_scalar", "self", "1"}, {"is_nonzero", "self", "1"},
    {"permute", "dims", "P"}, {"split_with", "split_sizes", "S"}, {"unflatten", "sizes", "1S"},
    {"::view", "size", "-z"}, {"::as_strided", "size", "z?"}, {"strided", "stride", "1?"},
    {"strided", "size", "ab"}, {"permuted", "physical_layout", "P"}, {"repeat", "repeats", "s*"},
    {"select_scatter", "src", "bc"}, {"select_scatter", "self", "abc"},
    {"slice_scatter", "start", "0"}, {"slice_scatter", "end", "S"}, {"::unfold", "size", "k"},
    {"", "index", "#*"}, {"", "mask condition", "!*"}, {"", "kernel_size k", "k"},
    {"", "dilation", "l"}, {"", "groups group", "g"}, {"", "size shape", "*"},
    {"", "dim dims dim0 dim1 dimension start_dim source", "D"},
    {"", "dim2 destination", "O"}, {"", "end_dim", "-"}, {"", "start", "i"},
    {"", "step chunks split_size shifts", "s"}, {"", "high to n m steps end", "n"},
    /* clang-format on */
};

static bool has_word(const char *words, const char *word) {
  size_t len = strlen(word);
  for (const char *at = words; len && (at = strstr(at, word)); at += len)
    if ((at == words || at[-1] == ' ') && (!at[len] || at[len] == ' ')) return true;
  return false;
}

/* Comparing text teaches libFuzzer nothing here, and it would trace each comparison. */
const char *fuzz_hint(const fuzz_draw *d, const char *argument) {
  static struct {
    uint64_t key;
    const char *hint;
  } known[1 << 14];
  uint64_t key = fuzz_hash(opd_value_string(d->op).string) +
                 fuzz_mix(fuzz_hash(opd_value_string(argument).string));
  size_t slot = key % FUZZ_COUNT(known);
  if (known[slot].key == key) return known[slot].hint;
  size_t i = 0;
  while (i < FUZZ_COUNT(hints) &&
         !(has_word(hints[i].arguments, argument) && strstr(d->op, hints[i].op)))
    i++;
  known[slot].key = key;
  return known[slot].hint = i < FUZZ_COUNT(hints) ? hints[i].hint : NULL;
}

static int64_t times(int64_t a, int64_t b) {
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

static int64_t windows(const int64_t *v, int64_t length) {
  int64_t room;
  if (__builtin_add_overflow(length - times(v['l'], v['k'] - 1), times(2, v['p']), &room))
    room = INT64_MAX;
  return room <= 0 ? 0 : (room - 1) / v['s'] + 1;
}

/* These are odd in all arguments alike, so they get past checks that the arguments agree. */
static void inflate_letters(fuzz_draw *d) {
  for (int i = 0; i < 6; i++) {
    if (!fuzz_is_odd(d)) continue;
    int64_t odd = fuzz_odd_int(fuzz_below(d, 256));
    d->letters[(int)"abcdeabcdeksplg"[fuzz_below(d, 15)]] = odd > 0 ? odd : 1 - odd / 2;
    if (fuzz_below(d, 2)) d->letters['a' + fuzz_below(d, 5)] = 0;
  }
}

/* Most are small. The others lie around the widths of vectors and tiles. */
static void draw_sizes(fuzz_draw *d) {
  enum { MOST_ELEMENTS = 6000 };
  static const int64_t sizes[] = {1, 1, 2, 2, 2, 3, 3, 3,  4,  4,  4,  5,  5,  6,  7,  8,
                                  1, 2, 3, 4, 5, 9, 0, 15, 16, 17, 24, 31, 33, 64, 97, 259};
  int64_t room = MOST_ELEMENTS;
  for (unsigned i = 0, first = fuzz_below(d, 5); i < 5; i++) {
    int64_t size = FUZZ_PICK(d, sizes);
    if (size > room) size = room;
    if (size) room /= size;
    d->letters['a' + (first + i) % 5] = size;
  }
}

void fuzz_draw_letters(fuzz_draw *d) {
  static const uint8_t ranks[] = {0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5};
  int64_t *v = d->letters;
  d->rank = FUZZ_PICK(d, ranks);
  draw_sizes(d);
  for (int digit = 0; digit < 10; digit++) v['0' + digit] = digit;
  v['-'] = -1;
  v['k'] = 1 + fuzz_below(d, 3);
  v['s'] = 1 + fuzz_below(d, 5) / 2;
  v['p'] = fuzz_below(d, (unsigned)v['k'] / 2 + 1);
  v['l'] = strstr(d->op, "avg") ? 1 : 1 + fuzz_below(d, 4) / 3;
  v['g'] = 1 + fuzz_below(d, 5) / 2;
  inflate_letters(d);
  v['x'] = windows(v, v['c']);
  v['y'] = windows(v, v['d']);
  v['B'] = times(v['b'], v['g']);
  v['E'] = times(v['e'], v['g']);
  v['h'] = times(v['c'], v['d']);
  v['K'] = times(v['b'], times(v['k'], v['k']));
  v['L'] = times(v['x'], v['y']);
  v['n'] = v['z'] = 1;
  for (size_t i = 0; i < d->rank; i++) {
    v['z'] = v['a' + i];
    v['n'] = times(v['n'], v['z']);
  }
  int64_t rank = d->rank ? (int64_t)d->rank : 1;
  int64_t dim = fuzz_below(d, (unsigned)rank);
  v['D'] = fuzz_below(d, 2) ? dim : dim - rank;
  v['O'] = (dim + 1) % rank;
  v['S'] = d->rank ? v['a' + dim] : 1;
  v['i'] = v['S'] ? fuzz_below(d, 256) % v['S'] : 0;
}

static size_t spell_letter(fuzz_draw *d, char letter, int64_t *out) {
  if (!strchr("*PR", letter)) {
    *out = letter == '?' ? fuzz_below(d, 3) : d->letters[(int)letter];
    return 1;
  }
  for (size_t i = 0; i < d->rank; i++) {
    size_t place = letter == 'P' ? fuzz_below(d, (unsigned)i + 1) : i;
    out[i] = 0;
    out[i] = out[place];
    out[place] = letter == 'P' ? (int64_t)i : d->letters['a' + i];
  }
  if (letter == 'R' && d->rank) out[d->rank - 1] = 1;
  return d->rank;
}

size_t fuzz_spell(fuzz_draw *d, const char *hint, int64_t *out) {
  size_t len = 0;
  for (hint += strspn(hint, "#@!"); *hint; hint++) len += spell_letter(d, *hint, out + len);
  return len;
}
