// What main.c offers to the runtime's other C files.
#ifndef RCOPT_LEAN_MAIN_H
#define RCOPT_LEAN_MAIN_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

// A C function returns bytes to Lean through its thread's result buffer, which `RcoptLean.takeResult` empties.

// Makes the `size` bytes at `data`, which must come from `malloc`, the calling thread's result.
void rcopt_lean_set_result(char *data, size_t size);

// Makes a copy of the `size` bytes at `text` the result, with U+FFFD for each sequence that is not valid UTF-8.
void rcopt_lean_set_text_result(const char *text, size_t size);

// Makes a copy of the `size` bytes at `words` the result. `RcoptLean.getWord` reads them as little-endian.
void rcopt_lean_set_words_result(const uint64_t *words, size_t size);

// Builds a result for `RcoptLean.takeTexts`: strings, each followed by a NUL.
typedef struct {
  FILE *stream;
  char *data;
  size_t size;
} TextList;

void rcopt_lean_begin_text_list(TextList *list);
void rcopt_lean_add_text(TextList *list, const char *text);
void rcopt_lean_end_text_list(TextList *list);

// Returns `size` bytes from `malloc`, or exits as Lean does when it is out of memory.
void *rcopt_lean_allocate(size_t size);

// Reports `message` as Lean reports an internal panic, and exits. No code of the module runs, so a `leaf` may call it.
_Noreturn void rcopt_lean_exit_with_panic(const char *message);

// Returns the size in bytes of the stack of `main` and of each task.
size_t rcopt_lean_get_stack_size(void);

// If it is not null, this runs after Lean's `main` has returned and before its exception is reported.
extern void (*rcopt_lean_finalize_tasks)(void);

#endif
