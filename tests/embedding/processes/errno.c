// With the linker's `--wrap`, each of these functions of the C library changes `errno` even when it succeeds.
#include <errno.h>
#include <stddef.h>
#include <sys/types.h>

#define WRAP(type, name, parameters, arguments)                                                                        \
    type __real_##name parameters;                                                                                     \
    type __wrap_##name parameters { return errno = ENOSYS, __real_##name arguments; }

WRAP(void *, malloc, (size_t size), (size))
WRAP(void *, calloc, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, (void *old, size_t size), (old, size))
WRAP(int, madvise, (void *address, size_t length, int advice), (address, length, advice))
WRAP(int, __cxa_atexit, (void *function, void *argument, void *library), (function, argument, library))

void __real_free(void *pointer);
void __wrap_free(void *pointer) { errno = ENOSYS, __real_free(pointer); }

long run_implicit_calls(long n);

int main(void) {
    errno = EBADF;
    run_implicit_calls(1000000);
    return errno;
}
