// Uses every function of the C API, rightly and wrongly. Prints the LLVM IR of a small program.

#include "rcopt.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                                \
    do {                                                                                                \
        if (!(condition)) {                                                                             \
            fprintf(stderr, "line %d: %s\n%s\n", __LINE__, #condition, rcopt_error(session));           \
            exit(1);                                                                                    \
        }                                                                                               \
    } while (0)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(rcopt_error(session), words))

static const char SHOW[] = "export fn @show(%s: &[i8]) { %t = copy %s  print %t  destroy %t  ret }";
static const char MAIN[] = "auto fn @main() { %s = string \"h\xc3\xa9llo\"  call @show(%s)  ret }";
static const char LEAKY[] = "fn @f(%s: [i8]) {\n  ret\n}";

static RcoptStatus load_program(RcoptSession *session) {
    RcoptFile files[] = {{"show.rcir", SHOW, sizeof SHOW - 1}, {"main.rcir", MAIN, sizeof MAIN - 1}};
    return rcopt_load(session, files, 2);
}

static void misuse_is_named(void) {
    RcoptSession *session = rcopt_new();
    size_t length = 1;
    FAILS(rcopt_optimize(session), RCOPT_STATUS_BAD_USAGE, "call rcopt_load first");
    FAILS(rcopt_ir(session, &length), NULL, "call rcopt_load first");
    CHECK(length == 0);
    FAILS(rcopt_set(session, "passes", "inlin"), RCOPT_STATUS_BAD_USAGE, "did you mean `inline`?");
    FAILS(rcopt_set(session, "inline.budget", "lots"), RCOPT_STATUS_BAD_USAGE, "takes a whole number");
    FAILS(rcopt_set(session, "colour", "red"), RCOPT_STATUS_BAD_USAGE, "no option `colour`");
    FAILS(rcopt_set(session, "jobs", "0"), RCOPT_STATUS_BAD_USAGE, "a number from 1");
    FAILS(rcopt_set(session, "target", NULL), RCOPT_STATUS_BAD_USAGE, "is null");
    FAILS(rcopt_set(session, "\xff", ""), RCOPT_STATUS_BAD_USAGE, "not UTF-8");
    FAILS(rcopt_load(session, NULL, 1), RCOPT_STATUS_BAD_USAGE, "is null");
    CHECK(rcopt_optimize(NULL) == RCOPT_STATUS_BAD_USAGE && !rcopt_llvm_ir(NULL, NULL));
    CHECK(strstr(rcopt_error(NULL), "null"));

    CHECK(load_program(session) == RCOPT_STATUS_OK && rcopt_optimize(session) == RCOPT_STATUS_OK);
    CHECK(strcmp(rcopt_error(session), "") == 0);
    FAILS(rcopt_remarks(session, NULL), NULL, "set `remarks` to `true`");
    rcopt_free(session);
    rcopt_free(NULL);
}

static void bad_input_is_diagnosed(void) {
    RcoptSession *session = rcopt_new();
    RcoptFile leaky = {"leaky.rcir", LEAKY, sizeof LEAKY - 1}, binary = {"binary", "fn \0\xff", 5};
    FAILS(rcopt_load(session, &leaky, 1), RCOPT_STATUS_BAD_INPUT, "leaky.rcir:2:3");
    FAILS(rcopt_load(session, &binary, 1), RCOPT_STATUS_BAD_INPUT, "UTF-8");
    CHECK(rcopt_set(session, "format", "json") == RCOPT_STATUS_OK);
    FAILS(rcopt_load(session, &leaky, 1), RCOPT_STATUS_BAD_INPUT, "\"line\":2");
    rcopt_free(session);
}

// Returns the session if a copy is left after these passes, and otherwise frees it.
static void *keeps_copy(void *passes) {
    RcoptSession *session = rcopt_new();
    CHECK(rcopt_set(session, "passes", passes) == RCOPT_STATUS_OK);
    CHECK(load_program(session) == RCOPT_STATUS_OK && rcopt_optimize(session) == RCOPT_STATUS_OK);
    if (strstr(rcopt_ir(session, NULL), "= copy ")) return session;
    rcopt_free(session);
    return NULL;
}

static void sessions_share_nothing(void) {
    pthread_t threads[2];
    void *session, *optimized;
    pthread_create(&threads[0], NULL, keeps_copy, "");
    pthread_create(&threads[1], NULL, keeps_copy, "default");
    pthread_join(threads[0], &session);
    pthread_join(threads[1], &optimized);
    CHECK(session && !optimized);
    rcopt_free(session);
}

static void units_define_main_once(void) {
    RcoptSession *session = rcopt_new();
    size_t count = 1, main_count = 0;
    FAILS(rcopt_units(session, &count), NULL, "call rcopt_load first");
    CHECK(count == 0 && load_program(session) == RCOPT_STATUS_OK);
    const RcoptFile *units = rcopt_units(session, &count);
    CHECK(count == 1 && strcmp(units[0].text, rcopt_llvm_ir(session, NULL)) == 0);
    CHECK(rcopt_set(session, "unit-size", "50") == RCOPT_STATUS_OK);
    units = rcopt_units(session, &count);
    for (size_t index = 0; index < count; index++) {
        CHECK(strlen(units[index].name) > 0 && strlen(units[index].text) == units[index].length);
        main_count += strstr(units[index].text, "define i32 @main(") != NULL;
    }
    CHECK(count > 2 && main_count == 1);
    CHECK(rcopt_set(session, "dev", "true") == RCOPT_STATUS_OK && strstr(rcopt_clang_flags(session, NULL), "-O0"));
    CHECK(strstr(rcopt_link_flags(session, NULL), "-lm"));
    rcopt_free(session);
}

int main(void) {
    misuse_is_named();
    bad_input_is_diagnosed();
    sessions_share_nothing();
    units_define_main_once();

    RcoptSession *session = rcopt_new();
    const char *options[][2] = {{"jobs", "2"}, {"allocator", "malloc"}, {"inline.budget", "10"}, {"remarks", "true"}};
    for (size_t k = 0; k < 4; k++) CHECK(rcopt_set(session, options[k][0], options[k][1]) == RCOPT_STATUS_OK);
    CHECK(load_program(session) == RCOPT_STATUS_OK && rcopt_optimize(session) == RCOPT_STATUS_OK);
    CHECK(strchr(rcopt_version(), '.') && strstr(rcopt_c_header(session, NULL), "show("));
    CHECK(strstr(rcopt_remarks(session, NULL), "show.rcir:1:"));
    size_t length;
    const char *ir = rcopt_llvm_ir(session, &length);
    CHECK(ir && strlen(ir) == length);
    fputs(ir, stdout);
    rcopt_free(session);
}
