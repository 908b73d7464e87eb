// The externs that generated programs call, for native programs. host.rs is the same for the interpreter.
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { int64_t count, id; } Probe;

int64_t probe_cell;
static void (*hook)(void);
static bool is_in_hook, has_exited;

static int64_t note(const char *word, int64_t number) {
    printf("%s %lld\n", word, (long long)number);
    return number;
}

void probe_hook(void (*function)(void)) { hook = function; }

void probe_opaque(void) {
    if (!hook || is_in_hook) return;
    is_in_hook = true;
    puts("hook");
    hook();
    is_in_hook = false;
}

Probe *probe_new(int64_t id) {
    Probe *probe = malloc(sizeof *probe);
    *probe = (Probe){1, id};
    return probe;
}

void probe_retain(Probe *probe) { probe->count++; }

int64_t probe_take(Probe *probe) {
    int64_t id = probe->id;
    if (--probe->count == 0) {
        free(probe);
        note("free", id);
        probe_opaque();
    }
    return id;
}

void probe_release(Probe *probe) { probe_take(probe); }
int64_t probe_id(Probe *probe) { return probe->id; }
int64_t probe_id_at(Probe *probe) { return probe->id; }
int64_t probe_apply(int64_t (*callback)(void *), void *data) { return callback(data); }
int64_t probe_note(int64_t number) { return note("note", number); }
uint64_t probe_mix(uint64_t a, uint64_t b) { return a * 31 ^ b; }

int64_t probe_bytes(const uint8_t *bytes, int64_t length) {
    int64_t sum = 0;
    while (length--) sum += *bytes++;
    return note("bytes", sum);
}

int64_t probe_sum(int64_t count, ...) {
    va_list numbers;
    uint64_t sum = 0;
    va_start(numbers, count);
    while (count--) sum += va_arg(numbers, uint64_t);
    va_end(numbers);
    return note("sum", sum);
}

// Calling exit twice is undefined.
void probe_exit(int64_t status) {
    if (has_exited) return;
    has_exited = true;
    exit(status);
}
