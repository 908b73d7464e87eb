// What `Std.Internal.UV.System` asks of the system. Each function that can fail returns 0 or an `errno` value.
#define _GNU_SOURCE
#include "main.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { HIGHEST_PRIORITY = -20, LOWEST_PRIORITY = 19, INITIAL_RECORD_SIZE = 4096 };

static void set_texts_result(const char *const *texts) {
  TextList list;
  rcopt_lean_begin_text_list(&list);
  for (; texts && *texts; texts++) rcopt_lean_add_text(&list, *texts);
  rcopt_lean_end_text_list(&list);
}

static void add_number(TextList *list, unsigned long number) { fprintf(list->stream, "%lu%c", number, '\0'); }

void rcopt_lean_list_variables(void) { set_texts_result((const char *const *)environ); }

int rcopt_lean_set_variable(const char *name, const char *value, bool should_remove) {
  return (should_remove ? unsetenv(name) : setenv(name, value, true)) != 0 ? errno : 0;
}

uint64_t rcopt_lean_get_parent_id(void) { return getppid(); }
uint64_t rcopt_lean_get_clock_ticks(void) { return sysconf(_SC_CLK_TCK); }
void rcopt_lean_set_thread_name(const char *name) { prctl(PR_SET_NAME, name); }

// The result is the names of the system, its release, its version, the machine and the host.
void rcopt_lean_get_system_names(void) {
  struct utsname names;
  uname(&names);
  set_texts_result((const char *[]){names.sysname, names.release, names.version, names.machine, names.nodename, NULL});
}

// The result is the name, user id, group id, shell and home directory of the effective user.
int rcopt_lean_get_user(void) {
  for (size_t size = INITIAL_RECORD_SIZE;; size *= 2) {
    char *buffer = rcopt_lean_allocate(size);
    struct passwd record, *user;
    int code = getpwuid_r(geteuid(), &record, buffer, size, &user);
    if (user) {
      TextList list;
      rcopt_lean_begin_text_list(&list);
      rcopt_lean_add_text(&list, user->pw_name);
      add_number(&list, user->pw_uid);
      add_number(&list, user->pw_gid);
      rcopt_lean_add_text(&list, user->pw_shell);
      rcopt_lean_add_text(&list, user->pw_dir);
      rcopt_lean_end_text_list(&list);
    }
    free(buffer);
    if (code != ERANGE) return user || code ? code : ENOENT;
  }
}

// The result is the name of the group and then its members, or is empty if there is no such group.
int rcopt_lean_get_group(uint64_t group_id) {
  for (size_t size = INITIAL_RECORD_SIZE;; size *= 2) {
    char *buffer = rcopt_lean_allocate(size);
    struct group record, *group;
    int code = getgrgid_r(group_id, &record, buffer, size, &group);
    if (code == 0) {
      TextList list;
      rcopt_lean_begin_text_list(&list);
      if (group) rcopt_lean_add_text(&list, group->gr_name);
      for (char **member = group ? group->gr_mem : NULL; member && *member; member++) rcopt_lean_add_text(&list, *member);
      rcopt_lean_end_text_list(&list);
    }
    free(buffer);
    if (code != ERANGE) return code;
  }
}

// The result is one word.
int rcopt_lean_get_priority(uint64_t process_id) {
  errno = 0;
  uint64_t priority = getpriority(PRIO_PROCESS, process_id);
  if (errno != 0) return errno;
  rcopt_lean_set_words_result(&priority, sizeof priority);
  return 0;
}

int rcopt_lean_set_priority(uint64_t process_id, int64_t priority) {
  if (priority < HIGHEST_PRIORITY || priority > LOWEST_PRIORITY) return EINVAL;
  return setpriority(PRIO_PROCESS, process_id, priority) != 0 ? errno : 0;
}

static uint64_t to_milliseconds(struct timeval time) { return time.tv_sec * 1000 + time.tv_usec / 1000; }

// The result is one word for each field of `RUsage`.
void rcopt_lean_get_resource_usage(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  uint64_t words[] = {to_milliseconds(usage.ru_utime), to_milliseconds(usage.ru_stime),
                      usage.ru_maxrss, usage.ru_ixrss, usage.ru_idrss, usage.ru_isrss, usage.ru_minflt,
                      usage.ru_majflt, usage.ru_nswap, usage.ru_inblock, usage.ru_oublock, usage.ru_msgsnd,
                      usage.ru_msgrcv, usage.ru_nsignals, usage.ru_nvcsw, usage.ru_nivcsw};
  rcopt_lean_set_words_result(words, sizeof words);
}
