// The task scheduler, and the locks of references.
//
// One mutex guards all tasks. An action is a Lean closure, and none is run or released while the mutex is held.
#define _GNU_SOURCE
#include "main.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

enum {
  MAX_POOL_PRIORITY = 8,
  // A task with this priority does not wait for a free place in the pool.
  DEDICATED_PRIORITY = 9,
  // A task with this priority runs on the thread that finishes its dependency.
  SYNC_PRIORITY = 10,
  CONDITION_COUNT = 61,
  REFERENCE_LOCK_COUNT = 251,
  CACHE_LINE_SIZE = 64,
  SPIN_COUNT = 100,
};

// The constructors of `IO.TaskState`.
enum { STATE_WAITING, STATE_RUNNING, STATE_FINISHED };

typedef struct Task Task;
typedef void Callback(void *action);

typedef struct {
  Task *first, *last;
} TaskList;

struct Task {
  // The queue, or the dependents of another task, that this task waits in; or null.
  TaskList *list;
  Task *previous, *next;
  // The tasks that wait for this one, newest first.
  TaskList dependents;
  // What the task runs next. It is null while the task runs, and for a promise.
  void *action;
  // The task whose result a running `bind` has chosen, and the action that forwards that result.
  Task *next_dependency;
  void *next_action;
  // One each for Lean's `Task`, Lean's `Promise`, and the scheduler until the last action has run.
  int reference_count;
  uint8_t priority;
  // A pure task has no effect, so it may run on any thread, or not at all once it is dropped.
  bool is_pure;
  bool is_dropped, is_queued, has_waiter;
  atomic_bool is_claimed, is_canceled, is_finished;
};

typedef struct Worker {
  pthread_t thread;
  struct Worker *next;
} Worker;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work_available = PTHREAD_COND_INITIALIZER;
static pthread_cond_t worker_idle = PTHREAD_COND_INITIALIZER;
static pthread_cond_t any_task_finished = PTHREAD_COND_INITIALIZER;
// A task's address selects the condition that its waiters use.
static pthread_cond_t task_finished[CONDITION_COUNT] = {[0 ... CONDITION_COUNT - 1] = PTHREAD_COND_INITIALIZER};

static Callback *run_action, *release_action;
static TaskList queues[DEDICATED_PRIORITY + 1];
static Worker *workers;
// `active_count` is the number of workers that run a task of the pool and are not blocked. It is kept at `pool_size`.
static long pool_size, active_count, queued_pool_count, queued_dedicated_count;
// A worker is searching from when it is started or woken, or ends a task, until it has examined the queues.
static long worker_count, searching_count, idle_count, wakeup_count;
static atomic_bool is_shutting_down;
static bool should_workers_exit;

static _Thread_local Task *current_task;
static _Thread_local bool is_pool_worker;

// Lists

static void link_task(TaskList *list, Task *previous, Task *task) {
  Task **link = previous ? &previous->next : &list->first;
  task->list = list;
  task->previous = previous;
  task->next = *link;
  *(task->next ? &task->next->previous : &list->last) = task;
  *link = task;
}

static long *get_queued_count(const Task *task) {
  return task->priority == DEDICATED_PRIORITY ? &queued_dedicated_count : &queued_pool_count;
}

static void unlink_task(Task *task) {
  *(task->previous ? &task->previous->next : &task->list->first) = task->next;
  *(task->next ? &task->next->previous : &task->list->last) = task->previous;
  if (task->is_queued) --*get_queued_count(task);
  task->list = NULL;
  task->is_queued = false;
}

// Scheduling. The caller of each of these functions holds the mutex.

static void *run_worker(void *unused);
static void run_task(Task *task);

static void release_task(Task *task) {
  if (--task->reference_count == 0) free(task);
}

static pthread_cond_t *get_condition(const Task *task) { return &task_finished[(uintptr_t)task % CONDITION_COUNT]; }

static void call_unlocked(Callback *callback, void *action) {
  pthread_mutex_unlock(&mutex);
  callback(action);
  pthread_mutex_lock(&mutex);
}

static void start_worker(void) {
  Worker *worker = rcopt_lean_allocate(sizeof *worker);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, rcopt_lean_get_stack_size());
  // Under a limit on address space, a stack of the default size may still fit.
  if (pthread_create(&worker->thread, &attributes, run_worker, NULL) != 0 &&
      pthread_create(&worker->thread, NULL, run_worker, NULL) != 0) {
    rcopt_lean_exit_with_panic("failed to create thread");
  }
  pthread_attr_destroy(&attributes);
  worker->next = workers;
  workers = worker;
  worker_count++;
}

// Wakes or starts a worker for each queued task that may run now.
static void dispatch_workers(void) {
  long free_count = pool_size > active_count ? pool_size - active_count : 0;
  long runnable_count = queued_dedicated_count + (queued_pool_count < free_count ? queued_pool_count : free_count);
  for (; searching_count < runnable_count; searching_count++) {
    if (idle_count == 0) {
      start_worker();
    } else {
      idle_count--;
      wakeup_count++;
      pthread_cond_signal(&work_available);
    }
  }
}

// Makes `task` run after `dependency`, which may be null.
static void schedule_task(Task *task, Task *dependency) {
  if (dependency && !dependency->is_finished) {
    link_task(&dependency->dependents, NULL, task);
  } else if (task->priority == SYNC_PRIORITY) {
    run_task(task);
  } else {
    link_task(&queues[task->priority], queues[task->priority].last, task);
    task->is_queued = true;
    ++*get_queued_count(task);
    dispatch_workers();
  }
}

static void finish_task(Task *task) {
  task->is_finished = true;
  for (Task *dependent; (dependent = task->dependents.first);) {
    unlink_task(dependent);
    if (task->is_canceled) dependent->is_canceled = true;
    schedule_task(dependent, NULL);
  }
  if (task->has_waiter) {
    pthread_cond_broadcast(get_condition(task));
    pthread_cond_broadcast(&any_task_finished);
  }
}

static void run_task(Task *task) {
  Task *outer_task = current_task;
  void *action = task->action;
  task->action = NULL;
  current_task = task;
  call_unlocked(run_action, action);
  current_task = outer_task;
  action = task->next_action;
  task->next_action = NULL;
  if (action && !task->is_dropped) {
    task->action = action;
    schedule_task(task, task->next_dependency);
    return;
  }
  if (action) call_unlocked(release_action, action);
  finish_task(task);
  release_task(task);
}

// Returns the queued task that should run next, or null if none may run now.
static Task *find_runnable_task(void) {
  int lowest_priority = active_count < pool_size ? 0 : DEDICATED_PRIORITY;
  for (int priority = DEDICATED_PRIORITY; priority >= lowest_priority; priority--) {
    if (queues[priority].first) return queues[priority].first;
  }
  return NULL;
}

static void *run_worker(void *unused) {
  pthread_mutex_lock(&mutex);
  while (!should_workers_exit) {
    searching_count--;
    Task *task = find_runnable_task();
    if (task) {
      unlink_task(task);
      is_pool_worker = task->priority <= MAX_POOL_PRIORITY;
      active_count += is_pool_worker;
      run_task(task);
      active_count -= is_pool_worker;
      searching_count++;
      dispatch_workers();
    } else {
      if (++idle_count == worker_count) pthread_cond_signal(&worker_idle);
      while (wakeup_count == 0 && !should_workers_exit) pthread_cond_wait(&work_available, &mutex);
      wakeup_count--;
    }
  }
  pthread_mutex_unlock(&mutex);
  return unused;
}

// A worker that blocks gives up its place in the pool, so that the task that it waits for can run.
static void leave_pool(void) {
  if (!is_pool_worker) return;
  active_count--;
  dispatch_workers();
}

static void rejoin_pool(void) { active_count += is_pool_worker; }

// Entry points

// Waits for every task that is queued or running, as Lean does after `main`, and ends the workers.
static void finalize_tasks(void) {
  is_shutting_down = true;
  pthread_mutex_lock(&mutex);
  while (idle_count < worker_count) pthread_cond_wait(&worker_idle, &mutex);
  should_workers_exit = true;
  pthread_cond_broadcast(&work_available);
  pthread_mutex_unlock(&mutex);
  while (workers) {
    Worker *worker = workers;
    workers = worker->next;
    pthread_join(worker->thread, NULL);
    free(worker);
  }
  worker_count = idle_count = wakeup_count = 0;
}

// Returns a task that has `reference_count` references, and is running until it is scheduled or resolved.
Task *rcopt_lean_create_task(int reference_count) {
  Task *task = rcopt_lean_allocate(sizeof *task);
  *task = (Task){.reference_count = reference_count};
  return task;
}

// Gives `task` its action, which `run` calls and releases, and `release` only releases.
void rcopt_lean_schedule_task(Task *task, Task *dependency, void *action, uint8_t priority, bool is_pure, Callback *run,
                              Callback *release) {
  pthread_mutex_lock(&mutex);
  if (pool_size == 0) {
    const char *setting = getenv("LEAN_NUM_THREADS");
    pool_size = setting ? atol(setting) : sysconf(_SC_NPROCESSORS_ONLN);
    if (pool_size < 1) pool_size = 1;
    run_action = run;
    release_action = release;
    rcopt_lean_finalize_tasks = finalize_tasks;
  }
  task->action = action;
  task->priority = priority;
  task->is_pure = is_pure;
  task->reference_count++;
  schedule_task(task, dependency);
  pthread_mutex_unlock(&mutex);
}

// Makes the running task wait for `dependency` when its action returns, and then run `action`.
void rcopt_lean_continue_task(Task *dependency, void *action) {
  current_task->next_dependency = dependency;
  current_task->next_action = action;
}

// Releases the reference of Lean's `Task`. A pure task that has not begun will then never run.
void rcopt_lean_drop_task(Task *task) {
  pthread_mutex_lock(&mutex);
  void *action = NULL;
  if (task->is_pure && !task->is_finished) {
    task->is_dropped = task->is_canceled = true;
    if (task->list) {
      unlink_task(task);
      action = task->action;
      task->reference_count--;
    }
  }
  release_task(task);
  pthread_mutex_unlock(&mutex);
  if (action) release_action(action);
}

// Returns true to the first caller only, which must then resolve the promise.
bool rcopt_lean_claim_promise(Task *task) { return !atomic_exchange(&task->is_claimed, true); }

void rcopt_lean_resolve_promise(Task *task) {
  pthread_mutex_lock(&mutex);
  finish_task(task);
  pthread_mutex_unlock(&mutex);
}

// Releases the reference of Lean's `Promise`, and resolves that if nothing has.
void rcopt_lean_drop_promise(Task *task) {
  pthread_mutex_lock(&mutex);
  if (rcopt_lean_claim_promise(task)) finish_task(task);
  release_task(task);
  pthread_mutex_unlock(&mutex);
}

void rcopt_lean_wait_for_task(Task *task) {
  if (task->is_finished) return;
  pthread_mutex_lock(&mutex);
  // Running a pure task here saves two context switches, and the thread that would take this one's place.
  while (task->is_pure && task->is_queued) {
    unlink_task(task);
    run_task(task);
  }
  if (!task->is_finished) {
    task->has_waiter = true;
    leave_pool();
    while (!task->is_finished) pthread_cond_wait(get_condition(task), &mutex);
    rejoin_pool();
  }
  pthread_mutex_unlock(&mutex);
}

// Returns the index of the first of the `count` tasks that has finished, or `count`. A null task has finished.
static size_t find_finished_task(Task *const *tasks, size_t count) {
  size_t index = 0;
  for (; index < count && tasks[index] && !tasks[index]->is_finished; index++) tasks[index]->has_waiter = true;
  return index;
}

size_t rcopt_lean_wait_for_any_task(Task *const *tasks, size_t count) {
  pthread_mutex_lock(&mutex);
  size_t index = find_finished_task(tasks, count);
  if (index == count) {
    leave_pool();
    while ((index = find_finished_task(tasks, count)) == count) pthread_cond_wait(&any_task_finished, &mutex);
    rejoin_pool();
  }
  pthread_mutex_unlock(&mutex);
  return index;
}

uint8_t rcopt_lean_get_task_state(Task *task) {
  if (task->is_finished) return STATE_FINISHED;
  pthread_mutex_lock(&mutex);
  uint8_t state = task->is_finished ? STATE_FINISHED : task->action ? STATE_WAITING : STATE_RUNNING;
  pthread_mutex_unlock(&mutex);
  return state;
}

void rcopt_lean_cancel_task(Task *task) {
  if (!task->is_finished) task->is_canceled = true;
}

bool rcopt_lean_check_canceled(void) { return current_task && (current_task->is_canceled || is_shutting_down); }

// Brackets a wait for something other than a task.
void rcopt_lean_set_blocked(bool is_blocked) {
  if (!is_pool_worker) return;
  pthread_mutex_lock(&mutex);
  if (is_blocked) {
    leave_pool();
  } else {
    rejoin_pool();
  }
  pthread_mutex_unlock(&mutex);
}

// The locks of references. Each is held for a few instructions, and references whose keys collide share one.

static struct {
  _Alignas(CACHE_LINE_SIZE) atomic_bool is_locked;
} reference_locks[REFERENCE_LOCK_COUNT];

void rcopt_lean_lock_reference(uint64_t key) {
  atomic_bool *is_locked = &reference_locks[key % REFERENCE_LOCK_COUNT].is_locked;
  while (atomic_exchange_explicit(is_locked, true, memory_order_acquire)) {
    for (int spin_count = 0; atomic_load_explicit(is_locked, memory_order_relaxed);) {
      if (spin_count < SPIN_COUNT) {
        spin_count++;
      } else {
        sched_yield();
      }
    }
  }
}

void rcopt_lean_unlock_reference(uint64_t key) {
  atomic_store_explicit(&reference_locks[key % REFERENCE_LOCK_COUNT].is_locked, false, memory_order_release);
}
