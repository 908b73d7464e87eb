// Clocks, environment variables, random bytes, and facts about the process.
#define _GNU_SOURCE
#include "main.h"

#include <errno.h>
#include <execinfo.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { NANOSECONDS_PER_SECOND = 1000000000, NANOSECONDS_PER_MILLISECOND = 1000000, MAX_TRACE_DEPTH = 100 };

// Lean counts small allocations in this. Here only `IO.setNumHeartbeats` changes it.
static _Thread_local uint64_t heartbeats;

uint64_t rcopt_lean_get_heartbeats(void) { return heartbeats; }
void rcopt_lean_set_heartbeats(uint64_t count) { heartbeats = count; }

static int64_t read_clock(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return (int64_t)time.tv_sec * NANOSECONDS_PER_SECOND + time.tv_nsec;
}

int64_t rcopt_lean_get_monotonic_time(void) { return read_clock(CLOCK_MONOTONIC); }
int64_t rcopt_lean_get_real_time(void) { return read_clock(CLOCK_REALTIME); }

void rcopt_lean_sleep(uint32_t milliseconds) {
  struct timespec remaining = {milliseconds / 1000, milliseconds % 1000 * NANOSECONDS_PER_MILLISECOND};
  while (nanosleep(&remaining, &remaining) != 0 && errno == EINTR) continue;
}

// Makes the result a duration as `timeit` writes it.
void rcopt_lean_format_duration(uint64_t nanoseconds) {
  char text[32];
  bool is_short = nanoseconds < NANOSECONDS_PER_SECOND;
  double value = (double)nanoseconds / (is_short ? NANOSECONDS_PER_MILLISECOND : NANOSECONDS_PER_SECOND);
  rcopt_lean_set_text_result(text, snprintf(text, sizeof text, "%.3g%s", value, is_short ? "ms" : "s"));
}

void rcopt_lean_print_stack_trace(void) {
  void *frames[MAX_TRACE_DEPTH];
  backtrace_symbols_fd(frames, backtrace(frames, MAX_TRACE_DEPTH), STDERR_FILENO);
}

// Returns whether the variable `name` is set, and if so makes its value the result.
bool rcopt_lean_get_variable(const char *name) {
  const char *value = getenv(name);
  if (value) rcopt_lean_set_text_result(value, strlen(value));
  return value != NULL;
}

// Makes `size` random bytes the result. Returns 0 or an `errno` value.
int rcopt_lean_get_random_bytes(size_t size) {
  char *data = rcopt_lean_allocate(size);
  for (size_t offset = 0; offset < size;) {
    ssize_t count = getrandom(data + offset, size - offset, 0);
    if (count < 0 && errno != EINTR) {
      int code = errno;
      free(data);
      return code;
    }
    if (count > 0) offset += count;
  }
  rcopt_lean_set_result(data, size);
  return 0;
}

uint32_t rcopt_lean_get_process_id(void) { return getpid(); }
uint64_t rcopt_lean_get_thread_id(void) { return syscall(SYS_gettid); }
uint32_t rcopt_lean_get_processor_count(void) { return sysconf(_SC_NPROCESSORS_ONLN); }

// Makes the result libuv's message for the `errno` value `code`, for the codes of the calls that Lean makes through libuv.
void rcopt_lean_describe_libuv_error(int code) {
  static const char *const messages[] = {
      [EACCES] = "permission denied",
      [EBADF] = "bad file descriptor",
      [EBUSY] = "resource busy or locked",
      [EEXIST] = "file already exists",
      [EINVAL] = "invalid argument",
      [EIO] = "i/o error",
      [EISDIR] = "illegal operation on a directory",
      [ELOOP] = "too many symbolic links encountered",
      [EMFILE] = "too many open files",
      [EMLINK] = "too many links",
      [ENAMETOOLONG] = "name too long",
      [ENFILE] = "file table overflow",
      [ENOENT] = "no such file or directory",
      [ENOMEM] = "not enough memory",
      [ENOSPC] = "no space left on device",
      [ENOTDIR] = "not a directory",
      [EOVERFLOW] = "value too large for defined data type",
      [EPERM] = "operation not permitted",
      [EROFS] = "read-only file system",
      [ESRCH] = "no such process",
      [EXDEV] = "cross-device link not permitted",
  };
  bool is_listed = (size_t)code < sizeof messages / sizeof *messages && messages[code];
  const char *message = is_listed ? messages[code] : strerror(code);
  rcopt_lean_set_text_result(message, strlen(message));
}
