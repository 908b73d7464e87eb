// The mutexes and condition variables of `Std.Sync`, as those of POSIX.
#include "main.h"

#include <pthread.h>
#include <stdbool.h>

pthread_mutex_t *rcopt_lean_create_mutex(bool is_recursive) {
  pthread_mutex_t *mutex = rcopt_lean_allocate(sizeof *mutex);
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_settype(&attributes, is_recursive ? PTHREAD_MUTEX_RECURSIVE : PTHREAD_MUTEX_NORMAL);
  pthread_mutex_init(mutex, &attributes);
  pthread_mutexattr_destroy(&attributes);
  return mutex;
}

pthread_rwlock_t *rcopt_lean_create_shared_mutex(void) {
  pthread_rwlock_t *mutex = rcopt_lean_allocate(sizeof *mutex);
  pthread_rwlock_init(mutex, NULL);
  return mutex;
}

pthread_cond_t *rcopt_lean_create_condition(void) {
  pthread_cond_t *condition = rcopt_lean_allocate(sizeof *condition);
  pthread_cond_init(condition, NULL);
  return condition;
}
