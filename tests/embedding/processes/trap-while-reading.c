#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

static void *read_input(void *unused) { return getchar(), unused; }

// Returns once another thread holds the lock of standard input, which is then a pipe that never ends.
void start_reader(void) {
    int ends[2];
    if (pipe(ends) || dup2(ends[0], 0)) _exit(99);
    fputs("buffered", fopen("log", "w"));
    pthread_t thread;
    pthread_create(&thread, 0, read_input, 0);
    while (!ftrylockfile(stdin)) funlockfile(stdin), sched_yield();
}
