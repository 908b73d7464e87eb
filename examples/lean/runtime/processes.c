// Child processes. Each function that can fail returns 0 or an `errno` value.
#define _GNU_SOURCE
#include "main.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// The constructors of `IO.Process.Stdio`.
enum { STDIO_PIPED, STDIO_INHERIT, STDIO_NULL };
// The bytes of `options`, after the `Stdio` of each of the three standard streams.
enum { STREAM_COUNT = 3, OPTION_INHERITS_ENVIRONMENT = STREAM_COUNT, OPTION_STARTS_SESSION, OPTION_CHANGES_DIRECTORY };
enum { SPAWN_FAILURE_STATUS = 255, SIGNAL_STATUS_BASE = 128 };

static const char *skip_text(const char *text) { return text + strlen(text) + 1; }

// Returns the end of a pipe that the child uses for the standard stream `descriptor`.
static int get_child_end(int descriptor) { return descriptor == STDIN_FILENO ? 0 : 1; }

static _Noreturn void run_child(const uint8_t *options, int pipes[][2], char **arguments, const char *directory,
                                const char *variables, const char *variables_end) {
  if (!options[OPTION_INHERITS_ENVIRONMENT]) clearenv();
  while (variables < variables_end) {
    const char *name = variables, *value = skip_text(name);
    if (*value) {
      setenv(name, value + 1, true);
    } else {
      unsetenv(name);
    }
    variables = skip_text(value);
  }
  for (int descriptor = 0; descriptor < STREAM_COUNT; descriptor++) {
    if (options[descriptor] == STDIO_PIPED) {
      dup2(pipes[descriptor][get_child_end(descriptor)], descriptor);
    } else if (options[descriptor] == STDIO_NULL) {
      dup2(open("/dev/null", O_RDWR | O_CLOEXEC), descriptor);
    }
  }
  if (options[OPTION_CHANGES_DIRECTORY] && chdir(directory) != 0) {
    dprintf(STDERR_FILENO, "could not change directory to %s\n", directory);
    _exit(SPAWN_FAILURE_STATUS);
  }
  if (options[OPTION_STARTS_SESSION]) setsid();
  execvp(arguments[0], arguments);
  dprintf(STDERR_FILENO, "could not execute external process '%s'\n", arguments[0]);
  _exit(SPAWN_FAILURE_STATUS);
}

// Starts a process. `command` has the program and its arguments, and `variables` the name and the value of each change
// to the environment, each followed by a NUL. A value is empty to remove the variable, and otherwise has one extra
// leading byte. The result is four words: the address of a stream or 0 for each standard stream, and the process id.
int rcopt_lean_spawn_process(const uint8_t *options, const char *command, size_t command_size, const char *directory,
                             const char *variables, size_t variables_size) {
  char **arguments = rcopt_lean_allocate((command_size + 1) * sizeof *arguments), **next_argument = arguments;
  for (const char *text = command; text < command + command_size; text = skip_text(text)) *next_argument++ = (char *)text;
  *next_argument = NULL;
  int pipes[STREAM_COUNT][2] = {{-1, -1}, {-1, -1}, {-1, -1}};
  int code = 0;
  for (int descriptor = 0; descriptor < STREAM_COUNT; descriptor++) {
    if (options[descriptor] == STDIO_PIPED && pipe2(pipes[descriptor], O_CLOEXEC) != 0) code = errno;
  }
  // Lean flushes under this condition only, and the order of the two processes' output depends on it.
  if (options[STDIN_FILENO] == STDIO_INHERIT) fflush(stdout);
  pid_t process_id = code == 0 ? fork() : -1;
  if (process_id == 0) run_child(options, pipes, arguments, directory, variables, variables + variables_size);
  if (process_id < 0 && code == 0) code = errno;
  free(arguments);
  uint64_t words[STREAM_COUNT + 1] = {[STREAM_COUNT] = process_id};
  for (int descriptor = 0; descriptor < STREAM_COUNT; descriptor++) {
    if (pipes[descriptor][0] < 0) continue;
    int child_end = get_child_end(descriptor), parent_descriptor = pipes[descriptor][1 - child_end];
    close(pipes[descriptor][child_end]);
    if (code != 0) {
      close(parent_descriptor);
    } else if (!(words[descriptor] = (uintptr_t)fdopen(parent_descriptor, descriptor == STDIN_FILENO ? "w" : "r"))) {
      rcopt_lean_exit_with_panic("out of memory");
    }
  }
  if (code == 0) rcopt_lean_set_words_result(words, sizeof words);
  return code;
}

// The result is two words: whether the process has ended, and its exit status as a shell reports it.
int rcopt_lean_wait_for_process(uint32_t process_id, bool should_block) {
  int status = 0;
  pid_t ended_id;
  do ended_id = waitpid(process_id, &status, should_block ? 0 : WNOHANG);
  while (ended_id < 0 && errno == EINTR);
  if (ended_id < 0) return errno;
  uint64_t words[] = {ended_id != 0, WIFEXITED(status) ? WEXITSTATUS(status) : SIGNAL_STATUS_BASE + WTERMSIG(status)};
  rcopt_lean_set_words_result(words, sizeof words);
  return 0;
}

int rcopt_lean_kill_process(uint32_t process_id, bool is_group) {
  return (is_group ? killpg(process_id, SIGKILL) : kill(process_id, SIGKILL)) != 0 ? errno : 0;
}
