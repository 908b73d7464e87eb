// Calls a generated module from several threads. `races.rs` writes `module.h` and `moved.h`.
#include "module.h"
#include <pthread.h>
#include <sched.h>
#include <stdio.h>

enum { THREAD_COUNT = 4, ITERATION_COUNT = 100 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t start;

void lock(void) { pthread_mutex_lock(&mutex); }
void unlock(void) { pthread_mutex_unlock(&mutex), sched_yield(); }
int64_t get_one(void) { return 1; }

// `moved.h` has `MOVED(k)` for each type whose values the module moves to C.
#define MOVED(k) static module_Moved##k *moved##k;
#include "moved.h"
#undef MOVED

static void *run_worker(void *unused) {
    int64_t total = 0;
    pthread_barrier_wait(&start);
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
#define MOVED(k)                                                                                                       \
    module_Moved##k##_destroy(module_Moved##k##_copy(moved##k));                                                       \
    total += consume_moved##k(module_Moved##k##_copy(moved##k));
#include "moved.h"
#undef MOVED
        total += run_iteration();
    }
    return (void *)total;
}

int main(void) {
    pthread_t threads[THREAD_COUNT];
    int64_t total = 0;
    pthread_barrier_init(&start, 0, THREAD_COUNT);
#define MOVED(k) moved##k = make_moved##k();
#include "moved.h"
#undef MOVED
    for (int index = 0; index < THREAD_COUNT; index++) pthread_create(&threads[index], 0, run_worker, 0);
    for (int index = 0; index < THREAD_COUNT; index++) {
        void *result;
        pthread_join(threads[index], &result);
        total += (int64_t)result;
    }
#define MOVED(k) module_Moved##k##_destroy(moved##k);
#include "moved.h"
    printf("%ld %ld\n", total, get_counter());
}
