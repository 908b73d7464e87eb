// Arithmetic on big values of `Nat` and `Int`, through GMP. nat.rcir describes their representation.
//
// GMP reads each operand where it is, and writes to a buffer that the thread keeps between operations. nat.rcir copies
// the result from there, so an operation usually makes one allocation, from rcopt's pool.
#include "main.h"

#include <gmp.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(GMP_NUMB_BITS == 64, "nat.rcir stores 64-bit limbs");

// The `@BIG_...` constants of nat.rcir have these values.
enum Operation {
  ADD,
  SUBTRACT,
  SATURATING_SUBTRACT,
  MULTIPLY,
  TRUNCATED_DIVIDE,
  TRUNCATED_REMAINDER,
  EUCLIDEAN_DIVIDE,
  EUCLIDEAN_REMAINDER,
  EXACT_DIVIDE,
  AND,
  OR,
  XOR,
  SHIFT_LEFT,
  SHIFT_RIGHT,
  POWER,
  GCD,
};

// The result of a thread's last operation. `@read_result` reads the first three members.
struct Result {
  // The number of `words`, or 0 if the result is `small_value`.
  int64_t word_count;
  union {
    int64_t small_value;
    const mp_limb_t *words;
  };
  // Whether `buffer` is too large to keep, so that the reader must call `rcopt_lean_free_big_result`.
  bool must_free;
  bool is_initialized;
  mpz_t buffer;
};

enum { MAX_KEPT_LIMB_COUNT = 8192 };
static const mp_limb_t SMALL_LIMIT = (mp_limb_t)1 << 62;

static _Thread_local struct Result thread_result;
// Its destructor frees the buffer of a thread that exits.
static pthread_key_t result_key;

_Noreturn void rcopt_lean_panic_out_of_memory(void) { rcopt_lean_exit_with_panic("out of memory"); }

static void free_buffer(void *address) {
  struct Result *result = address;
  if (result->is_initialized) mpz_clear(result->buffer);
  result->is_initialized = false;
}

void rcopt_lean_free_big_result(void) { free_buffer(&thread_result); }

static void create_result_key(void) {
  if (pthread_key_create(&result_key, free_buffer)) rcopt_lean_panic_out_of_memory();
}

static struct Result *get_thread_result(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  struct Result *result = &thread_result;
  if (!result->is_initialized) {
    pthread_once(&once, create_result_key);
    pthread_setspecific(result_key, result);
    mpz_init(result->buffer);
    result->is_initialized = true;
  }
  return result;
}

// Describes the value in `result->buffer` in the other members of `result`.
static const struct Result *normalize_result(struct Result *result) {
  mpz_ptr buffer = result->buffer;
  mp_size_t limb_count = mpz_size(buffer);
  bool is_negative = mpz_sgn(buffer) < 0;
  mp_limb_t low_limb = mpz_getlimbn(buffer, 0);
  if (limb_count <= 1 && low_limb < SMALL_LIMIT + is_negative) {
    result->word_count = 0;
    result->small_value = is_negative ? -(int64_t)low_limb : (int64_t)low_limb;
  } else {
    mp_limb_t *words = buffer->_mp_alloc > limb_count ? buffer->_mp_d : mpz_limbs_modify(buffer, limb_count + 1);
    words[limb_count] = is_negative;
    result->word_count = limb_count + 1;
    result->words = words;
  }
  result->must_free = buffer->_mp_alloc > MAX_KEPT_LIMB_COUNT;
  return result;
}

// A read-only GMP integer, and the storage for its limb if it is small.
struct Operand {
  mpz_t view;
  mp_limb_t limb;
};

// Returns a view of the big value in `words` or, if `word_count` is 0, of `small_value`.
static mpz_srcptr view_operand(struct Operand *operand, const mp_limb_t *words, int64_t word_count,
                               int64_t small_value) {
  int signed_limb_count;
  if (word_count) {
    signed_limb_count = words[word_count - 1] ? 1 - word_count : word_count - 1;
  } else {
    operand->limb = small_value < 0 ? -small_value : small_value;
    words = &operand->limb;
    signed_limb_count = (small_value > 0) - (small_value < 0);
  }
  mpz_t view = MPZ_ROINIT_N((mp_limb_t *)words, signed_limb_count);
  *operand->view = *view;
  return operand->view;
}

// Returns `exponent`. If it exceeds 32 bits, which is Lean's limit, the process ends with `message`.
static unsigned get_exponent(mpz_srcptr exponent, const char *message) {
  if (!mpz_fits_uint_p(exponent)) rcopt_lean_exit_with_panic(message);
  return mpz_get_ui(exponent);
}

static void apply_operation(enum Operation operation, mpz_ptr output, mpz_srcptr left, mpz_srcptr right) {
  // In Lean, x / 0 = 0 and x % 0 = x.
  int right_sign = mpz_sgn(right);
  switch (operation) {
  case ADD: mpz_add(output, left, right); break;
  case SUBTRACT: mpz_sub(output, left, right); break;
  case SATURATING_SUBTRACT:
    if (mpz_cmp(left, right) <= 0) mpz_set_ui(output, 0);
    else mpz_sub(output, left, right);
    break;
  case MULTIPLY: mpz_mul(output, left, right); break;
  case TRUNCATED_DIVIDE:
    if (right_sign == 0) mpz_set_ui(output, 0);
    else mpz_tdiv_q(output, left, right);
    break;
  case TRUNCATED_REMAINDER:
    if (right_sign == 0) mpz_set(output, left);
    else if (mpz_size(right) == 1) mpz_tdiv_r_ui(output, left, mpz_getlimbn(right, 0));
    else mpz_tdiv_r(output, left, right);
    break;
  case EUCLIDEAN_DIVIDE:
    if (right_sign == 0) mpz_set_ui(output, 0);
    else if (mpz_sgn(left) >= 0) mpz_tdiv_q(output, left, right);
    else if (right_sign > 0) mpz_fdiv_q(output, left, right);
    else mpz_cdiv_q(output, left, right);
    break;
  case EUCLIDEAN_REMAINDER:
    if (right_sign == 0) mpz_set(output, left);
    else if (mpz_size(right) == 1) mpz_mod_ui(output, left, mpz_getlimbn(right, 0));
    else mpz_mod(output, left, right);
    break;
  case EXACT_DIVIDE:
    if (right_sign == 0) mpz_set_ui(output, 0);
    else mpz_divexact(output, left, right);
    break;
  case AND: mpz_and(output, left, right); break;
  case OR: mpz_ior(output, left, right); break;
  case XOR: mpz_xor(output, left, right); break;
  case SHIFT_LEFT:
    if (mpz_sgn(left) == 0) mpz_set_ui(output, 0);
    else mpz_mul_2exp(output, left, get_exponent(right, "Nat.shiftl exponent is too big"));
    break;
  case SHIFT_RIGHT:
    if (mpz_size(right) > 1) mpz_set_ui(output, 0);
    else mpz_tdiv_q_2exp(output, left, mpz_get_ui(right));
    break;
  case POWER: mpz_pow_ui(output, left, get_exponent(right, "Nat.pow exponent is too big")); break;
  case GCD: mpz_gcd(output, left, right); break;
  }
}

const struct Result *rcopt_lean_compute_big(int64_t operation, const mp_limb_t *left_words, int64_t left_count,
                                            int64_t left_value, const mp_limb_t *right_words, int64_t right_count,
                                            int64_t right_value) {
  struct Result *result = get_thread_result();
  struct Operand left, right;
  apply_operation(operation, result->buffer, view_operand(&left, left_words, left_count, left_value),
                  view_operand(&right, right_words, right_count, right_value));
  return normalize_result(result);
}

// Returns a value with the sign of the difference of two big values.
int64_t rcopt_lean_compare_big(const mp_limb_t *left_words, int64_t left_count, const mp_limb_t *right_words,
                               int64_t right_count) {
  struct Operand left, right;
  return mpz_cmp(view_operand(&left, left_words, left_count, 0), view_operand(&right, right_words, right_count, 0));
}

// `digits` are `digit_count` decimal digits in ASCII, with no terminator.
const struct Result *rcopt_lean_parse_big(const char *digits, int64_t digit_count) {
  struct Result *result = get_thread_result();
  char *terminated = strndup(digits, digit_count);
  if (!terminated) rcopt_lean_panic_out_of_memory();
  mpz_set_str(result->buffer, terminated, 10);
  free(terminated);
  return normalize_result(result);
}

// Returns the decimal digits of the big value in `words`, which the caller must free, and stores their count in `*size`.
char *rcopt_lean_format_big(const mp_limb_t *words, int64_t word_count, int64_t *size) {
  struct Operand operand;
  char *digits = mpz_get_str(NULL, 10, view_operand(&operand, words, word_count, 0));
  *size = strlen(digits);
  return digits;
}
