#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/resource.h>

#include "help.h"
#include "limit.h"
#include "log.h"
#include "machine.h"
#include "rights.h"
#include "spin.h"

enum { MAX_THREADS = 1024, SPARE_DESCRIPTORS = 32, SLOW_MS = 1000 };

/* The power of two that a suffix such as "G" or "GiB" stands for, or -1. */
static int scale_of(const char *suffix) {
  static const char letters[] = "KMGT";
  if (!*suffix) return 0;
  const char *letter = strchr(letters, toupper((unsigned char)*suffix));
  if (!letter || (suffix[1] && strcasecmp(suffix + 1, "iB") != 0)) return -1;
  return 10 * (int)(letter - letters + 1);
}

static opd_status read_number(const char *text, bool bytes, size_t least, size_t most, size_t *out,
                              opd_error *err) {
  char *end;
  errno = 0;
  unsigned long long number = strtoull(text, &end, 10);
  int scale = bytes || !*end ? scale_of(end) : -1;
  if (!isdigit((unsigned char)*text) || errno || scale < 0 || number < least ||
      number > most >> scale)
    return opd_invalid(err, "expected a whole number from %zu to %zu%s, got '%s'", least, most,
                       bytes ? ", which may end in K, M, G or T" : "", text);
  *out = (size_t)number << scale;
  return OPD_OK;
}

/* Flags other than limits */

typedef opd_status reader(const char *value, opd_options *out, opd_error *err);
#define READER(name) static opd_status name(const char *value, opd_options *out, opd_error *err)

READER(read_socket) {
  (void)err;
  out->entrances.socket = value;
  return OPD_OK;
}

READER(read_group) {
  const struct group *named = getgrnam(value);
  size_t number = named ? named->gr_gid : 0;
  if (!named && read_number(value, false, 0, (gid_t)-2, &number, err) != OPD_OK)
    return opd_invalid(err, "no group is called '%s'", value);
  out->entrances.has_group = true;
  out->entrances.group = (gid_t)number;
  return OPD_OK;
}

READER(read_tcp) {
  if (out->entrances.tcp.len) return opd_invalid(err, "the daemon takes one address, not more");
  return opd_tcp_parse(value, &out->entrances.tcp, err);
}

READER(read_token_file) {
  (void)err;
  out->token_file = value;
  return OPD_OK;
}

READER(read_allow) {
  (void)out;
  return opd_rights_allow(value, err);
}

READER(read_capability) {
  (void)err;
  out->cpu_capability = value;
  return OPD_OK;
}

READER(read_threads) { return read_number(value, false, 1, MAX_THREADS, &out->threads, err); }
READER(read_poll) { return read_number(value, false, 0, OPD_SPIN_MAX_US, &out->poll_us, err); }

READER(read_log_slow) { return read_number(value, false, 0, INT32_MAX, &out->slow_ms, err); }

READER(read_log_level) {
  (void)out;
  return opd_log_set_level(value, err);
}

READER(read_log_format) {
  (void)out;
  return opd_log_set_format(value, err);
}

READER(read_library) {
  if (out->library_count == OPD_MAX_LIBRARIES)
    return opd_invalid(err, "past the limit of %d libraries", OPD_MAX_LIBRARIES);
  out->libraries[out->library_count++] = value;
  return OPD_OK;
}

READER(read_model) {
  if (!strchr(value, '=')) return opd_invalid(err, "expected NAME=PATH, got '%s'", value);
  if (out->model_count == OPD_MAX_MODELS)
    return opd_invalid(err, "past the limit of %d models", OPD_MAX_MODELS);
  out->models[out->model_count++] = value;
  return OPD_OK;
}

_Static_assert(OPD_SPIN_DEFAULT_US == 200 && SLOW_MS == 1000, "the help states them");

/* clang-format off */
static const struct {
  const char *name;
  const char *unit;
  reader *read;
  const char *help; /* a newline starts another line of it */
} flags[] = {
    {"socket", "PATH", read_socket,
     "default: $OPD_SOCKET, else $XDG_RUNTIME_DIR/opd.sock,\n"
     "else opd-UID/opd.sock in the temporary directory"},
    {"group", "NAME", read_group, "let this group's members in on the socket, as guests"},
    {"tcp", "[HOST:]PORT", read_tcp, "let guests in over TCP too; HOST defaults to 127.0.0.1"},
    {"token-file", "PATH", read_token_file, "holds the token that they must show"},
    {"allow", "RIGHT[,RIGHT]", read_allow, "let guests override, watch or replace"},
    {"threads", "N", read_threads, "threads for large operators (one for each CPU)"},
    {"cpu-capability", "NAME", read_capability,
     "portable; avx2, avx512 or avx512_bf16 on x86-64; neon on\n"
     "64-bit Arm (the best one here)"},
    {"poll-us", "N", read_poll,
     "microseconds to poll before sleeping; 0 for none (200)"},
    {"load", "FILE", read_library, "register the kernels of a library; repeatable"},
    {"model", "NAME=PATH", read_model, "publish a model file; repeatable"},
    {"log-level", "LEVEL", read_log_level, "error, warn, info or debug (info)"},
    {"log-format", "FORMAT", read_log_format, "text or json (text)"},
    {"log-slow", "MS", read_log_slow, "log calls that take this long; 0 for none (1000)"},
};
/* clang-format on */

enum { FLAG_COUNT = sizeof flags / sizeof *flags };
enum { HELP = 'h', VERSION = 256, FIRST_FLAG, FIRST_LIMIT = FIRST_FLAG + FLAG_COUNT };

static void print_help(void) {
  opd_help_begin();
  for (int i = 0; i < FLAG_COUNT; i++) opd_help_add(flags[i].name, flags[i].unit, flags[i].help);
  opd_help_end();
}

static opd_status apply(int option, const char *value, opd_options *out, opd_error *err) {
  if (option >= FIRST_LIMIT) {
    const opd_limit_row *row = &opd_limit_rows[option - FIRST_LIMIT];
    bool bytes = strcmp(row->unit, "BYTES") == 0;
    OPD_TRY_AT(read_number(value, bytes, 1, row->most, row->value, err), err, "--%s", row->flag);
  } else if (option >= FIRST_FLAG) {
    int i = option - FIRST_FLAG;
    OPD_TRY_AT(flags[i].read(value, out, err), err, "--%s", flags[i].name);
  } else {
    if (option == HELP)
      print_help();
    else
      puts("opd " OPD_VERSION);
    out->answered = true;
  }
  return OPD_OK;
}

/* The environment */

static struct option known[2 + FLAG_COUNT + OPD_LIMIT_COUNT + 1] = {
    {"help", no_argument, NULL, HELP}, {"version", no_argument, NULL, VERSION}};
static struct option *const settings = known + 2; /* the options that have a value, in order */
static enum { UNSET, BY_FLAG, BY_VARIABLE } sources[FLAG_COUNT + OPD_LIMIT_COUNT];

enum { VARIABLE_SIZE = 64 };

static const char *variable_of(const char *flag, char name[VARIABLE_SIZE]) {
  (void)snprintf(name, VARIABLE_SIZE, "OPD_%s", flag);
  for (char *at = name; *at; at++) *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
  return name;
}

void opd_options_name_variable(opd_error *err) {
  if (strncmp(err->message, "--", 2) != 0) return;
  opd_error said = *err;
  const char *flag = said.message + 2;
  size_t len = strcspn(flag, " :");
  char name[VARIABLE_SIZE];
  for (int i = 0; settings[i].name; i++)
    if (sources[i] == BY_VARIABLE && strncmp(settings[i].name, flag, len) == 0 &&
        !settings[i].name[len])
      opd_error_set(err, said.code, "%s%s", variable_of(settings[i].name, name), flag + len);
}

static opd_status apply_list(int option, const char *list, opd_options *out, opd_error *err) {
  char *rest = out->lists[out->list_count++] = strdup(list);
  if (!rest) return opd_no_memory(err);
  for (const char *item; (item = strsep(&rest, ","));)
    if (*item) OPD_TRY(apply(option, item, out, err));
  return OPD_OK;
}

/* Other OPD_ variables belong to clients, or come from Kubernetes, so none is an unknown option. */
static opd_status read_environment(opd_options *out, opd_error *err) {
  for (int i = 0; settings[i].name; i++) {
    char name[VARIABLE_SIZE];
    const char *value = getenv(variable_of(settings[i].name, name));
    if (sources[i] == BY_FLAG || !value || !*value) continue;
    reader *read = i < FLAG_COUNT ? flags[i].read : NULL;
    /* Clients read these two as well. The first is a default, which opd_socket_address knows. The
     * second may be there for them alone; its row comes after that of --tcp. */
    if (read == read_socket ||
        (read == read_token_file && !opd_entrances_have_tcp(&out->entrances)))
      continue;
    sources[i] = BY_VARIABLE;
    bool is_list = read == read_library || read == read_model;
    OPD_TRY((is_list ? apply_list : apply)(settings[i].val, value, out, err));
  }
  return OPD_OK;
}

/* The whole */

/* Ahead of the rest, so that a complaint about any other option is in that format. */
static void choose_log_format(int argc, char **argv) {
  const char *format = getenv("OPD_LOG_FORMAT");
  /* The '-' keeps the arguments in their order for the second reading. */
  for (int option; (option = getopt_long(argc, argv, "-:h", known, NULL)) != -1;)
    if (option >= FIRST_FLAG && option < FIRST_LIMIT &&
        flags[option - FIRST_FLAG].read == read_log_format)
      format = optarg;
  optind = 0;
  opd_error reported_later;
  if (format) (void)opd_log_set_format(format, &reported_later);
}

static opd_status check_entrances(const opd_options *options, opd_error *err) {
  const opd_entrances *at = &options->entrances;
  if (at->tcp.len && !options->token_file) return opd_invalid(err, "--tcp needs --token-file");
  if (at->inherits_tcp && !options->token_file)
    return opd_invalid(err, "a TCP socket from the service manager needs --token-file");
  if (!opd_entrances_have_tcp(at) && options->token_file)
    return opd_invalid(err, "--token-file needs --tcp");
  const char *inherited = getenv("OPD_SOCKET");
  if (at->has_group && !at->socket && !at->inherits_unix && !(inherited && *inherited))
    return opd_invalid(err, "--group needs --socket, since the default folder is closed to others");
  return OPD_OK;
}

/* Past the descriptor limit a client would wait unanswered; below it, it can be told. */
static void fit_descriptors(bool has_tcp) {
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  struct rlimit raised = {files.rlim_max, files.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) files = raised;
  size_t room = files.rlim_cur > SPARE_DESCRIPTORS ? files.rlim_cur - SPARE_DESCRIPTORS : 1;
  if (has_tcp) {
    if (opd_limit.max_strangers > room / 4) opd_limit.max_strangers = room / 4 + 1;
    if (room > opd_limit.max_strangers) room -= opd_limit.max_strangers;
  }
  if (opd_limit.max_all_passed > room / 4) opd_limit.max_all_passed = room / 4;
  room -= opd_limit.max_all_passed;
  if (opd_limit.max_connections > room) opd_limit.max_connections = room;
}

opd_status opd_options_read(int argc, char **argv, opd_options *out, opd_error *err) {
  opd_machine machine = opd_machine_probe();
  opd_machine_apply_cgroups(&machine, "");
  *out = (opd_options){.threads = machine.cpus < MAX_THREADS ? (size_t)machine.cpus : MAX_THREADS,
                       .poll_us = OPD_SPIN_DEFAULT_US,
                       .slow_ms = SLOW_MS};

  struct option *next = settings;
  for (int i = 0; i < FLAG_COUNT; i++)
    *next++ = (struct option){flags[i].name, required_argument, NULL, FIRST_FLAG + i};
  for (int i = 0; opd_limit_rows[i].flag; i++)
    *next++ = (struct option){opd_limit_rows[i].flag, required_argument, NULL, FIRST_LIMIT + i};

  choose_log_format(argc, argv);
  for (int option; !out->answered && (option = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
    if (option == ':') return opd_invalid(err, "%s needs a value", argv[optind - 1]);
    if (option == '?')
      return opd_invalid(err, "unknown option '%s'; see opd --help", argv[optind - 1]);
    if (option >= FIRST_FLAG) sources[option - FIRST_FLAG] = BY_FLAG;
    OPD_TRY(apply(option, optarg, out, err));
  }
  if (out->answered) return OPD_OK;
  if (optind < argc)
    return opd_invalid(err, "unexpected argument '%s'; see opd --help", argv[optind]);
  OPD_TRY(opd_entrances_inherit(&out->entrances, err));
  OPD_TRY(read_environment(out, err));
  opd_limits_fit(machine.memory);
  OPD_TRY(check_entrances(out, err));
  fit_descriptors(opd_entrances_have_tcp(&out->entrances));
  return OPD_OK;
}

void opd_options_clear(opd_options *options) {
  while (options->list_count) free(options->lists[--options->list_count]);
}
