#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/resource.h>

#include "limit.h"
#include "machine.h"
#include "spin.h"

enum { MAX_THREADS = 1024, SPARE_DESCRIPTORS = 32 };
enum { SOCKET = 256, THREADS, CAPABILITY, POLL, LOAD, MODEL, VERSION, FIRST_LIMIT, HELP = 'h' };

static void print_help(const opd_options *defaults) {
  printf(
      "usage: opd [OPTION]...\n"
      "Runs PyTorch's operators for other processes, until SIGTERM or SIGINT.\n\n"
      "  --socket PATH                default: $OPD_SOCKET, else $XDG_RUNTIME_DIR/opd.sock,\n"
      "                               else opd-UID/opd.sock in the temporary directory\n"
      "  --threads N                  threads for large operators (%d)\n"
      "  --cpu-capability NAME        portable; avx2, avx512 or avx512_bf16 on x86-64; neon on\n"
      "                               64-bit Arm (the best one here)\n"
      "  --poll-us N                  microseconds to poll before sleeping; 0 for none (%zu)\n"
      "  --load FILE                  register the kernels of a library; repeatable\n"
      "  --model NAME=PATH            publish a model file; repeatable\n"
      "  --help, --version\n\n"
      "Limits. BYTES may end in K, M, G or T, which are powers of 1024.\n",
      defaults->threads, defaults->poll_us);
  for (const opd_limit_row *row = opd_limit_rows; row < opd_limit_rows + OPD_LIMIT_COUNT; row++)
    printf("  --%s %-*s%s (%zu)\n", row->flag, 26 - (int)strlen(row->flag), row->unit, row->what,
           *row->value);
}

/* The power of two that a suffix such as "G" or "GiB" stands for, or -1. */
static int scale_of(const char *suffix) {
  static const char letters[] = "KMGT";
  if (!*suffix) return 0;
  const char *letter = strchr(letters, toupper((unsigned char)*suffix));
  if (!letter || (suffix[1] && strcasecmp(suffix + 1, "iB") != 0)) return -1;
  return 10 * (int)(letter - letters + 1);
}

static opd_status read_number(const char *flag, const char *text, bool bytes, size_t least,
                              size_t most, size_t *out, opd_error *err) {
  char *end;
  errno = 0;
  unsigned long long number = strtoull(text, &end, 10);
  int scale = bytes || !*end ? scale_of(end) : -1;
  if (!isdigit((unsigned char)*text) || errno || scale < 0 || number < least ||
      number > most >> scale)
    return opd_invalid(err, "--%s: expected a whole number from %zu to %zu%s, got '%s'", flag,
                       least, most, bytes ? ", which may end in K, M, G or T" : "", text);
  *out = (size_t)number << scale;
  return OPD_OK;
}

static opd_status apply(int option, const char *value, opd_options *out, opd_error *err) {
  size_t threads;
  switch (option) {
    case SOCKET: out->socket = value; return OPD_OK;
    case CAPABILITY: out->cpu_capability = value; return OPD_OK;
    case THREADS:
      OPD_TRY(read_number("threads", value, false, 1, MAX_THREADS, &threads, err));
      out->threads = (int)threads;
      return OPD_OK;
    case POLL: return read_number("poll-us", value, false, 0, OPD_SPIN_MAX_US, &out->poll_us, err);
    case LOAD:
      if (out->library_count == OPD_MAX_LIBRARIES)
        return opd_invalid(err, "--load: past the limit of %d libraries", OPD_MAX_LIBRARIES);
      out->libraries[out->library_count++] = value;
      return OPD_OK;
    case MODEL:
      if (!strchr(value, '='))
        return opd_invalid(err, "--model: expected NAME=PATH, got '%s'", value);
      if (out->model_count == OPD_MAX_MODELS)
        return opd_invalid(err, "--model: past the limit of %d models", OPD_MAX_MODELS);
      out->models[out->model_count++] = value;
      return OPD_OK;
    case HELP: print_help(out); break;
    case VERSION: puts("opd " OPD_VERSION); break;
    default: {
      const opd_limit_row *row = &opd_limit_rows[option - FIRST_LIMIT];
      return read_number(row->flag, value, strcmp(row->unit, "BYTES") == 0, 1, row->most,
                         row->value, err);
    }
  }
  out->answered = true;
  return OPD_OK;
}

/* Past the descriptor limit a client would wait unanswered; below it, it can be told. */
static void fit_descriptors(void) {
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  struct rlimit raised = {files.rlim_max, files.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) files = raised;
  size_t room = files.rlim_cur > SPARE_DESCRIPTORS ? files.rlim_cur - SPARE_DESCRIPTORS : 1;
  if (opd_limit.max_connections > room) opd_limit.max_connections = room;
}

opd_status opd_options_read(int argc, char **argv, opd_options *out, opd_error *err) {
  opd_machine machine = opd_machine_probe();
  opd_machine_apply_cgroups(&machine, "");
  *out = (opd_options){.threads = machine.cpus < MAX_THREADS ? machine.cpus : MAX_THREADS,
                       .poll_us = OPD_SPIN_DEFAULT_US};
  opd_limit.max_memory = machine.memory / 2;
  opd_limit.max_snapshot_memory = machine.memory / 4;
  opd_limit.max_segment_memory = machine.memory / 4; /* even reading a hole fills it */

  enum { PLAIN = 8 };
  struct option options[PLAIN + OPD_LIMIT_COUNT + 1] = {
      {"socket", required_argument, NULL, SOCKET},
      {"threads", required_argument, NULL, THREADS},
      {"cpu-capability", required_argument, NULL, CAPABILITY},
      {"poll-us", required_argument, NULL, POLL},
      {"load", required_argument, NULL, LOAD},
      {"model", required_argument, NULL, MODEL},
      {"help", no_argument, NULL, HELP},
      {"version", no_argument, NULL, VERSION},
  };
  for (int i = 0; i < OPD_LIMIT_COUNT; i++)
    options[PLAIN + i] =
        (struct option){opd_limit_rows[i].flag, required_argument, NULL, FIRST_LIMIT + i};

  for (int option;
       !out->answered && (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
    if (option == ':') return opd_invalid(err, "%s needs a value", argv[optind - 1]);
    if (option == '?')
      return opd_invalid(err, "unknown option '%s'; see opd --help", argv[optind - 1]);
    OPD_TRY(apply(option, optarg, out, err));
  }
  if (!out->answered && optind < argc)
    return opd_invalid(err, "unexpected argument '%s'; see opd --help", argv[optind]);
  fit_descriptors();
  return OPD_OK;
}
