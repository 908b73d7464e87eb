// Formats and decomposes floats for float.rcir.
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { DECIMAL_COUNT = 6, DECIMAL_SCALE = 1000000 };

// Returns `magnitude * DECIMAL_SCALE`, rounded to the nearest integer with ties to even. `magnitude` is below 2^43.
static uint64_t scale_exactly(double magnitude) {
  int exponent;
  uint64_t significand = frexp(magnitude, &exponent) * 0x1p53;
  int fraction_bit_count = 53 - exponent;
  if (fraction_bit_count >= 128) return 0;
  __uint128_t product = (__uint128_t)significand * DECIMAL_SCALE;
  __uint128_t half = (__uint128_t)1 << (fraction_bit_count - 1);
  return (product + half - 1 + (product >> fraction_bit_count & 1)) >> fraction_bit_count;
}

// Writes `value` to `buffer` as `Float.toString` does, which is as `%f` does, and returns the number of characters.
int64_t rcopt_lean_format_float(char *buffer, int64_t capacity, double value) {
  if (isnan(value)) return snprintf(buffer, capacity, "NaN");
  if (fabs(value) >= 0x1p43) return snprintf(buffer, capacity, "%f", value);
  uint64_t scaled = scale_exactly(fabs(value));
  char *end = buffer + capacity, *start = end;
  for (int digit_count = 0; scaled || digit_count <= DECIMAL_COUNT; digit_count++, scaled /= 10) {
    if (digit_count == DECIMAL_COUNT) *--start = '.';
    *--start = '0' + scaled % 10;
  }
  if (signbit(value)) *--start = '-';
  memmove(buffer, start, end - start);
  return end - start;
}

double rcopt_lean_get_float_significand(double value) {
  int exponent;
  return frexp(value, &exponent);
}

// Returns the exponent that `frexp` gives, or 0 if `value` is not finite.
int64_t rcopt_lean_get_float_exponent(double value) {
  int exponent;
  frexp(value, &exponent);
  return isfinite(value) ? exponent : 0;
}
