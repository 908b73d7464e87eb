// The process entry point, the arguments, C's streams, error codes and panics.
//
// The module's `@main` takes no arguments, and C never calls into a program that has no tasks, so rcopt compiles that
// for one thread. The linker's `--wrap=main` makes `__wrap_main` run first.
#define _GNU_SOURCE
#include "main.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum {
  DEFAULT_STACK_SIZE = 1 << 30,
  MIN_STACK_SIZE = 1 << 17,
  STACK_GUARD_SIZE = 1 << 16,
  // The top of the stack has small pages, so that a program that needs little stack has little resident memory.
  SMALL_PAGE_STACK_SIZE = 4 << 20,
};

static int argument_count;
static char **arguments;
static int exit_status;
static bool is_initializing = true;
static _Thread_local char *result_data;
static _Thread_local size_t result_size;
static _Thread_local uint64_t stream_slots[3];

void (*rcopt_lean_finalize_tasks)(void);

// Panics

static void abort_if_requested(void) {
  if (getenv("LEAN_ABORT_ON_PANIC")) abort();
}

void rcopt_lean_report_panic(const char *message, size_t size) {
  int saved_errno = errno;
  flockfile(stderr);
  fwrite(message, 1, size, stderr);
  fputc('\n', stderr);
  funlockfile(stderr);
  abort_if_requested();
  errno = saved_errno;
}

void rcopt_lean_exit_with_panic(const char *message) {
  fprintf(stderr, "INTERNAL PANIC: %s\n", message);
  abort_if_requested();
  fflush(NULL);
  _exit(1);
}

void *rcopt_lean_allocate(size_t size) {
  void *data = malloc(size ? size : 1);
  if (!data) rcopt_lean_exit_with_panic("out of memory");
  return data;
}

// The result buffer

void rcopt_lean_set_result(char *data, size_t size) {
  result_data = data;
  result_size = size;
}

char *rcopt_lean_get_result_data(void) { return result_data; }
size_t rcopt_lean_get_result_size(void) { return result_size; }

void rcopt_lean_free_result(void) {
  free(result_data);
  rcopt_lean_set_result(NULL, 0);
}

static bool is_continuation_byte(unsigned char byte) { return (byte & 0xc0) == 0x80; }

// Returns the size of the UTF-8 character that begins the `size` bytes at `text`, or 0 if they begin with none.
static size_t get_character_size(const unsigned char *text, size_t size) {
  if (text[0] < 0x80) return 1;
  size_t character_size = text[0] < 0xc2 ? 0 : text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : text[0] < 0xf5 ? 4 : 0;
  if (character_size == 0 || character_size > size) return 0;
  for (size_t index = 1; index < character_size; index++) {
    if (!is_continuation_byte(text[index])) return 0;
  }
  bool is_overlong = (text[0] == 0xe0 && text[1] < 0xa0) || (text[0] == 0xf0 && text[1] < 0x90);
  bool is_excluded = (text[0] == 0xed && text[1] >= 0xa0) || (text[0] == 0xf4 && text[1] >= 0x90);
  return is_overlong || is_excluded ? 0 : character_size;
}

void rcopt_lean_set_text_result(const char *text, size_t size) {
  static const char replacement[] = {'\xef', '\xbf', '\xbd'};
  const unsigned char *bytes = (const unsigned char *)text;
  char *output = rcopt_lean_allocate(size * sizeof replacement);
  size_t output_size = 0;
  for (size_t index = 0; index < size;) {
    size_t character_size = get_character_size(bytes + index, size - index);
    if (character_size == 0) {
      memcpy(output + output_size, replacement, sizeof replacement);
      output_size += sizeof replacement;
      do index++;
      while (index < size && is_continuation_byte(bytes[index]));
    }
    while (character_size--) output[output_size++] = text[index++];
  }
  rcopt_lean_set_result(output, output_size);
}

void rcopt_lean_set_words_result(const uint64_t *words, size_t size) {
  rcopt_lean_set_result(memcpy(rcopt_lean_allocate(size), words, size), size);
}

void rcopt_lean_begin_text_list(TextList *list) {
  list->stream = open_memstream(&list->data, &list->size);
  if (!list->stream) rcopt_lean_exit_with_panic("out of memory");
}

void rcopt_lean_add_text(TextList *list, const char *text) { fwrite(text, 1, strlen(text) + 1, list->stream); }

void rcopt_lean_end_text_list(TextList *list) {
  if (ferror(list->stream) || fclose(list->stream) != 0) rcopt_lean_exit_with_panic("out of memory");
  rcopt_lean_set_text_result(list->data, list->size);
  free(list->data);
}

// Error codes

// Returns the index of the constructor of `IO.Error` that Lean gives the `errno` value `code`.
uint8_t rcopt_lean_classify_error(int code) {
  switch (code) {
  case EEXIST: case EINPROGRESS: case EISCONN: return 0;
  case EADDRINUSE: case EBUSY: case EDEADLK: case ETXTBSY: return 2;
  case ECONNRESET: case EIDRM: case ENETDOWN: case ENETRESET: case ENOLINK: case EPIPE: return 3;
  case EADDRNOTAVAIL: case EAFNOSUPPORT: case ENODEV: case ENOPROTOOPT: case ENOSYS: case EOPNOTSUPP: case ERANGE:
  case ESPIPE: case EXDEV: return 4;
  case EIO: return 5;
  case ENOTEMPTY: return 6;
  case ENOTTY: return 7;
  case EPROTO: case EPROTONOSUPPORT: case EPROTOTYPE: return 8;
  case ETIME: case ETIMEDOUT: return 9;
  case EINTR: return 10;
  case ENOENT: return 11;
  case EBADF: case EDESTADDRREQ: case EDOM: case EILSEQ: case EINVAL: case ELOOP: case ENAMETOOLONG: case ENOEXEC:
  case ENOSTR: case ENOTCONN: case ENOTSOCK: return 12;
  case EACCES: case ECONNABORTED: case EFBIG: case EPERM: case EROFS: return 13;
  case E2BIG: case EAGAIN: case EMFILE: case EMLINK: case EMSGSIZE: case ENFILE: case ENOBUFS: case ENOLCK:
  case ENOMEM: case ENOSPC: case ENOSR: return 14;
  case EBADMSG: case EISDIR: case ENOTDIR: return 15;
  case ECHILD: case ECONNREFUSED: case EHOSTUNREACH: case ENETUNREACH: case ENODATA: case ENOMSG: case ENXIO:
  case ESRCH: return 16;
  default: return 1;
  }
}

void rcopt_lean_describe_error(int code) {
  const char *description = strerror(code);
  rcopt_lean_set_text_result(description, strlen(description));
}

// Streams. Each function that can fail returns 0 or an `errno` value.

// `file` is the address of a `FILE`, or the descriptor of a standard stream.
static FILE *get_stream(uintptr_t file) { return file == 0 ? stdin : file == 1 ? stdout : file == 2 ? stderr : (FILE *)file; }

int rcopt_lean_write_file(uintptr_t file, const char *data, size_t size) {
  return fwrite(data, 1, size, get_stream(file)) == size ? 0 : errno;
}

int rcopt_lean_flush_file(uintptr_t file) { return fflush(get_stream(file)) ? errno : 0; }

bool rcopt_lean_is_terminal(uintptr_t file) { return isatty(fileno(get_stream(file))); }

int rcopt_lean_read_file(uintptr_t file, size_t capacity) {
  FILE *stream = get_stream(file);
  char *data = rcopt_lean_allocate(capacity);
  size_t size = fread(data, 1, capacity, stream);
  if (size == 0 && capacity > 0) {
    if (!feof(stream)) {
      int code = errno;
      free(data);
      return code;
    }
    clearerr(stream);
  }
  rcopt_lean_set_result(data, size);
  return 0;
}

int rcopt_lean_read_line(uintptr_t file) {
  FILE *stream = get_stream(file);
  char *line = NULL;
  size_t capacity = 0;
  ssize_t size = getline(&line, &capacity, stream);
  int code = size < 0 && !feof(stream) ? errno : 0;
  if (code == 0) rcopt_lean_set_text_result(line, size < 0 ? 0 : size);
  if (feof(stream)) clearerr(stream);
  free(line);
  return code;
}

// Each thread redirects its own streams. A slot is an index into `RcoptLean.redirectedStreams` plus one, or 0.
uint64_t rcopt_lean_get_stream_slot(uintptr_t descriptor) { return stream_slots[descriptor]; }
void rcopt_lean_set_stream_slot(uintptr_t descriptor, uint64_t slot) { stream_slots[descriptor] = slot; }

// The process

// Returns whether there is an argument at `index`, and if so makes it the result.
bool rcopt_lean_get_argument(uint64_t index) {
  if (index >= (uint64_t)argument_count) return false;
  rcopt_lean_set_text_result(arguments[index], strlen(arguments[index]));
  return true;
}

bool rcopt_lean_is_initializing(void) { return is_initializing; }
void rcopt_lean_end_initialization(void) { is_initializing = false; }

void rcopt_lean_wait_for_tasks(void) {
  if (rcopt_lean_finalize_tasks) rcopt_lean_finalize_tasks();
}

// Lean ignores a failure to write standard output at exit, which rcopt's runtime would report.
static void flush_standard_output(void) {
  fflush(stdout);
  clearerr(stdout);
}

void rcopt_lean_exit(uint8_t status, bool should_flush) {
  if (!should_flush) _Exit(status);
  flush_standard_output();
  exit(status);
}

size_t rcopt_lean_get_stack_size(void) {
  const char *setting = getenv("LEAN_STACK_SIZE_KB");
  size_t size = setting ? strtoull(setting, NULL, 10) / 4 * 4096 : 0;
  return size ? size + MIN_STACK_SIZE : DEFAULT_STACK_SIZE;
}

int __real_main(int count, char **values);

static void run_module(void) { exit_status = __real_main(1, arguments); }

// Runs the module on a large stack. Lean starts a thread for that, but the C library is faster in a process that has
// only one. If the stack cannot be mapped, as under a limit on address space, the process's own stack is used.
int __wrap_main(int count, char **values) {
  argument_count = count;
  arguments = values;
  signal(SIGPIPE, SIG_IGN);
  size_t size = rcopt_lean_get_stack_size();
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
  char *stack = mmap(NULL, STACK_GUARD_SIZE + size, PROT_READ | PROT_WRITE, flags, -1, 0);
  ucontext_t caller, callee;
  if (stack != MAP_FAILED && mprotect(stack, STACK_GUARD_SIZE, PROT_NONE) == 0 && getcontext(&callee) == 0) {
    if (size > SMALL_PAGE_STACK_SIZE) madvise(stack + STACK_GUARD_SIZE, size - SMALL_PAGE_STACK_SIZE, MADV_HUGEPAGE);
    callee.uc_stack = (stack_t){.ss_sp = stack + STACK_GUARD_SIZE, .ss_size = size};
    callee.uc_link = &caller;
    makecontext(&callee, run_module, 0);
    swapcontext(&caller, &callee);
  } else {
    run_module();
  }
  flush_standard_output();
  return exit_status;
}
