// Forks while other threads hold the pool's locks. A child that is blocked is killed by SIGALRM.
// The linker's `--wrap` makes the main thread fork at the very moment when a worker has taken a lock.
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

long allocate_list(long length);
int __real_pthread_mutex_lock(pthread_mutex_t *mutex);

static _Thread_local int is_worker;
static _Atomic int is_finished;
static sem_t locked, forked;

int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex) {
    int error = __real_pthread_mutex_lock(mutex);
    if (is_worker) sem_post(&locked), sem_wait(&forked);
    return error;
}

static void *run_worker(void *unused) {
    is_worker = 1;
    allocate_list(20000);
    is_worker = 0;
    is_finished = 1;
    sem_post(&locked);
    return unused;
}

int main(void) {
    pthread_t thread;
    int fork_count = 0;
    sem_init(&locked, 0, 0), sem_init(&forked, 0, 0);
    pthread_create(&thread, 0, run_worker, 0);
    for (; sem_wait(&locked), !is_finished; fork_count++, sem_post(&forked)) {
        pid_t child = fork();
        if (child == 0) alarm(20), _exit(allocate_list(20000) != 1);
        int status;
        waitpid(child, &status, 0);
        if (status) return printf("child %d has status %d\n", fork_count, status), 1;
    }
    puts(fork_count > 10 ? "ok" : "too few forks");
}
