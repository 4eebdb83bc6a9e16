#include "screen.h"

#include <errno.h>
#include <limits.h>
#include <locale.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>
#include <wchar.h>

#include "escape.h"
#include "opctl.h"
#include "utf8.h"

static bool is_terminal, has_keys;
static struct termios original;
static volatile sig_atomic_t taken, stale;

static opctl_screen_size size;
static int row, column;

/* Taking the terminal and giving it back. Signals' handlers do both. */

static void put(const char *text) { (void)!write(STDOUT_FILENO, text, strlen(text)); }

static void take(void) {
  taken = 1;
  struct termios raw = original;
  raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
  raw.c_cc[VMIN] = 1;
  raw.c_cc[VTIME] = 0;
  if (has_keys) (void)tcsetattr(STDIN_FILENO, TCSANOW, &raw);
  put("\033[?1049h\033[?25l\033[?7l"); /* the other screen, no cursor, no wrapping */
}

static void give_back(void) {
  if (!taken) return;
  put("\033[m\033[?7h\033[?25h\033[?1049l");
  if (has_keys) (void)tcsetattr(STDIN_FILENO, TCSANOW, &original);
  taken = 0;
}

static void handle(int signal_number, void (*handler)(int)) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART | SA_NODEFER};
  (void)sigaction(signal_number, &action, NULL);
}

/* Does what the signal would have. Only one that stops the process comes back from that. */
static void on_signal(int signal_number) {
  int saved = errno;
  bool was_taken = taken;
  give_back();
  handle(signal_number, SIG_DFL);
  (void)raise(signal_number);
  handle(signal_number, on_signal);
  if (was_taken) take();
  stale = 1;
  errno = saved;
}

static void on_resize(int signal_number) {
  (void)signal_number;
  stale = 1;
}

void opctl_screen_open(void) {
  static const int signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE,
                                SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU, SIGABRT,
                                SIGSEGV, SIGBUS,  SIGFPE,  SIGILL,  SIGTSTP};
  (void)setlocale(LC_CTYPE, "C.UTF-8"); /* for wcwidth */
  is_terminal = isatty(STDOUT_FILENO);
  if (!is_terminal) return;
  static char frame[1 << 16]; /* one write, so that it doesn't flicker */
  (void)setvbuf(stdout, frame, _IOFBF, sizeof frame);
  has_keys = tcgetattr(STDIN_FILENO, &original) == 0;
  for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) handle(signals[i], on_signal);
  handle(SIGWINCH, on_resize);
  opctl_before_giving_up = give_back;
  take();
}

void opctl_screen_close(void) { give_back(); }

/* Frames */

opctl_screen_size opctl_screen_begin(void) {
  static bool has_begun;
  row = column = 0;
  stale = 0;
  if (is_terminal) {
    struct winsize window = {0};
    (void)ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    size =
        (opctl_screen_size){window.ws_row ? window.ws_row : 24, window.ws_col ? window.ws_col : 80};
    (void)fputs("\033[H", stdout);
  } else if (has_begun) {
    putchar('\n');
  }
  has_begun = true;
  return size;
}

static int room(void) { return !is_terminal ? INT_MAX : row < size.rows ? size.columns : 0; }

/* Writes escaped text, as far as the column `end`. */
static void write_until(const char *text, int end) {
  if (end > room()) end = room();
  for (size_t left = strlen(text), len; left; text += len, left -= len) {
    uint32_t point;
    len = opd_utf8_read(text, left, &point);
    if (!len) return;
    int width = wcwidth((wchar_t)point);
    if (width < 0) width = 2; /* the most that it could be */
    if (width > end - column) return;
    (void)fwrite(text, 1, len, stdout);
    column += width;
  }
}

static void pad_until(int end) {
  for (; column < end && column < room(); column++) putchar(' ');
}

void opctl_screen_name(const char *name, int width) {
  char escaped[2048];
  opd_bytes text = opd_value_string(name).string;
  opd_escape(escaped, sizeof escaped, &text, "");
  int end = column + width;
  write_until(escaped, width && is_terminal ? end : INT_MAX);
  pad_until(end);
}

void opctl_screen_print(const char *format, ...) {
  char text[256];
  va_list args;
  va_start(args, format);
  (void)vsnprintf(text, sizeof text, format, args);
  va_end(args);
  opctl_screen_name(text, 0);
}

void opctl_screen_emphasize(void) {
  if (is_terminal && room()) (void)fputs("\033[7m", stdout);
}

/* Spaces clear the rest of a line, since erasing from the last column would take that too. */
void opctl_screen_end_line(void) {
  if (is_terminal && room()) {
    pad_until(size.columns);
    (void)fputs("\033[m", stdout);
  }
  if (++row < size.rows || !is_terminal) putchar('\n');
  column = 0;
}

bool opctl_screen_end(void) {
  if (is_terminal && room()) (void)fputs("\033[J", stdout);
  return fflush(stdout) == 0;
}

/* Waiting */

opctl_screen_event opctl_screen_wait(double until) {
  static bool input_ended;
  sigset_t all;
  sigset_t before;
  (void)sigfillset(&all);
  for (;;) {
    double left = fmax(until - opctl_seconds(), 0);
    struct timespec wait = {(time_t)left, (long)(fmod(left, 1) * 1e9)};
    struct pollfd input = {has_keys && !input_ended ? STDIN_FILENO : -1, POLLIN};
    (void)sigprocmask(SIG_BLOCK, &all, &before); /* so that none comes between look and wait */
    int ready = stale ? -1 : ppoll(&input, 1, &wait, &before);
    (void)sigprocmask(SIG_SETMASK, &before, NULL);
    if (stale) return OPCTL_REDRAW;
    if (!ready) return OPCTL_TIME_IS_UP;
    if (ready < 0) continue;
    char key = 0;
    input_ended = read(STDIN_FILENO, &key, 1) <= 0;
    if (key == 'q' || key == 'Q') return OPCTL_QUIT;
  }
}
