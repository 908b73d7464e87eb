// Files, directories and paths. Each function that can fail returns 0 or an `errno` value, unless it says otherwise.
#define _GNU_SOURCE
#include "main.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

// The constructors of `IO.FS.FileType`.
enum { TYPE_DIRECTORY, TYPE_FILE, TYPE_SYMLINK, TYPE_OTHER };

// The flags and the `fdopen` mode for each constructor of `IO.FS.Mode`.
static const struct {
  int flags;
  const char *stream_mode;
} open_modes[] = {
    {O_RDONLY, "r"},
    {O_WRONLY | O_CREAT | O_TRUNC, "w"},
    {O_WRONLY | O_CREAT | O_TRUNC | O_EXCL, "w"},
    {O_RDWR, "r+"},
    {O_WRONLY | O_CREAT | O_APPEND, "a"},
};

static int get_error_code(int status) { return status < 0 ? errno : 0; }

// Returns the address of a stream for `descriptor`, or a negated `errno` value.
static int64_t open_stream(int descriptor, const char *mode) {
  if (descriptor < 0) return -errno;
  FILE *stream = fdopen(descriptor, mode);
  if (stream) return (intptr_t)stream;
  int code = errno;
  close(descriptor);
  return -code;
}

// Returns the address of a stream, or a negated `errno` value.
int64_t rcopt_lean_open_file(const char *path, uint8_t mode) {
  return open_stream(open(path, open_modes[mode].flags | O_CLOEXEC, 0666), open_modes[mode].stream_mode);
}

void rcopt_lean_close_file(FILE *stream) {
  if (stream) fclose(stream);
}

int rcopt_lean_lock_file(FILE *stream, bool is_exclusive, bool should_wait) {
  return get_error_code(flock(fileno(stream), (is_exclusive ? LOCK_EX : LOCK_SH) | (should_wait ? 0 : LOCK_NB)));
}

bool rcopt_lean_is_lock_conflict(int code) { return code == EWOULDBLOCK; }
int rcopt_lean_unlock_file(FILE *stream) { return get_error_code(flock(fileno(stream), LOCK_UN)); }
int rcopt_lean_rewind_file(FILE *stream) { return get_error_code(fseek(stream, 0, SEEK_SET)); }
int rcopt_lean_truncate_file(FILE *stream) { return get_error_code(ftruncate(fileno(stream), ftello(stream))); }

int rcopt_lean_remove_path(const char *path, bool is_directory) {
  return get_error_code(is_directory ? rmdir(path) : unlink(path));
}

int rcopt_lean_create_directory(const char *path) { return get_error_code(mkdir(path, 0777)); }
int rcopt_lean_rename_path(const char *from, const char *to) { return get_error_code(rename(from, to)); }
int rcopt_lean_link_path(const char *from, const char *to) { return get_error_code(link(from, to)); }
int rcopt_lean_change_mode(const char *path, uint32_t mode) { return get_error_code(chmod(path, mode)); }
int rcopt_lean_change_directory(const char *path) { return get_error_code(chdir(path)); }

// Makes `path` the result and frees it. If it is null, returns `errno`.
static int return_path(char *path) {
  if (!path) return errno;
  rcopt_lean_set_text_result(path, strlen(path));
  free(path);
  return 0;
}

int rcopt_lean_resolve_path(const char *path) { return return_path(realpath(path, NULL)); }
int rcopt_lean_get_directory(void) { return return_path(getcwd(NULL, 0)); }

int rcopt_lean_get_executable_path(void) {
  char path[PATH_MAX];
  ssize_t size = readlink("/proc/self/exe", path, sizeof path);
  if (size < 0) return errno;
  rcopt_lean_set_text_result(path, size);
  return 0;
}

// Makes the result the names in the directory `path`, each followed by a NUL.
int rcopt_lean_list_directory(const char *path) {
  DIR *directory = opendir(path);
  if (!directory) return errno;
  TextList names;
  rcopt_lean_begin_text_list(&names);
  for (struct dirent *entry; (entry = readdir(directory));) {
    if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) rcopt_lean_add_text(&names, entry->d_name);
  }
  closedir(directory);
  rcopt_lean_end_text_list(&names);
  return 0;
}

// Makes the result seven words, in the order in which `RcoptLean.readMetadata` reads them.
int rcopt_lean_get_metadata(const char *path, bool should_follow_link) {
  struct stat status;
  if ((should_follow_link ? stat(path, &status) : lstat(path, &status)) != 0) return errno;
  mode_t mode = status.st_mode;
  uint64_t type = S_ISDIR(mode) ? TYPE_DIRECTORY : S_ISREG(mode) ? TYPE_FILE : S_ISLNK(mode) ? TYPE_SYMLINK : TYPE_OTHER;
  uint64_t words[] = {status.st_atim.tv_sec, status.st_atim.tv_nsec, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                      status.st_size,        type,                   status.st_nlink};
  rcopt_lean_set_words_result(words, sizeof words);
  return 0;
}

// Creates a file or a directory whose path is `pattern` with its last six characters replaced, and makes that path the
// result. Returns the address of the file's stream, 0 for a directory, or a negated `errno` value.
int64_t rcopt_lean_create_temporary(const char *pattern, bool is_directory) {
  char *path = strcpy(rcopt_lean_allocate(strlen(pattern) + 1), pattern);
  int64_t stream = !is_directory ? open_stream(mkostemp(path, O_CLOEXEC), "r+") : mkdtemp(path) ? 0 : -errno;
  if (stream >= 0) rcopt_lean_set_text_result(path, strlen(path));
  free(path);
  return stream;
}
