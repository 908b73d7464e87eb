// The loops over the bytes of strings and byte arrays that string.rcir calls. Each range is within its array.
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static uint64_t load_little_endian(const uint8_t *bytes, size_t size) {
  uint64_t word = 0;
  memcpy(&word, bytes, size);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
  word = __builtin_bswap64(word);
#endif
  return word;
}

// Loads 1 to 7 bytes. The loads overlap, so that the only branch is on `size >= 4`.
static uint64_t load_partial_word(const uint8_t *bytes, uint64_t size) {
  if (size >= 4) return load_little_endian(bytes, 4) | load_little_endian(bytes + size - 4, 4) << 8 * (size - 4);
  return bytes[0] | bytes[size / 2] << 8 * (size / 2) | bytes[size - 1] << 8 * (size - 1);
}

// Returns Lean's hash of the `size` bytes from the index `start`: MurmurHash64A with the seed 11.
uint64_t rcopt_lean_hash_bytes(const uint8_t *bytes, uint64_t start, uint64_t size) {
  const uint64_t multiplier = 0xc6a4a7935bd1e995;
  uint64_t hash = 11 ^ size * multiplier;
  bytes += start;
#pragma clang loop unroll(disable)
  for (; size >= 8; size -= 8, bytes += 8) {
    uint64_t word = load_little_endian(bytes, 8) * multiplier;
    hash = (hash ^ (word ^ word >> 47) * multiplier) * multiplier;
  }
  if (size) hash = (hash ^ load_partial_word(bytes, size)) * multiplier;
  hash = (hash ^ hash >> 47) * multiplier;
  return hash ^ hash >> 47;
}

// Returns a value with the sign of the lexicographic order of two ranges, each given by its start and its size.
int64_t rcopt_lean_compare_bytes(const uint8_t *left, int64_t left_start, int64_t left_size, const uint8_t *right,
                                 int64_t right_start, int64_t right_size) {
  int order = memcmp(left + left_start, right + right_start, left_size < right_size ? left_size : right_size);
  return order ? order : left_size - right_size;
}

// Returns the number of bytes in `word` of the form 10xxxxxx.
static int64_t count_continuation_bytes(uint64_t word) {
  const uint64_t low_bits = 0x0101010101010101;
  return (word >> 7 & ~word >> 6 & low_bits) * low_bits >> 56;
}

// Returns the number of characters in `size` bytes of valid UTF-8.
int64_t rcopt_lean_count_characters(const uint8_t *bytes, int64_t size) {
  int64_t count = size;
#pragma clang loop unroll(disable) vectorize(disable)
  for (; size >= 8; size -= 8, bytes += 8) count -= count_continuation_bytes(load_little_endian(bytes, 8));
  return size ? count - count_continuation_bytes(load_partial_word(bytes, size)) : count;
}

// Returns whether `bytes` are UTF-8, with no overlong form, no surrogate and no value above U+10FFFF.
bool rcopt_lean_is_valid_utf8(const uint8_t *bytes, int64_t size) {
  static const uint32_t MIN_CHARACTER_BY_SIZE[] = {0, 0, 0x80, 0x800, 0x10000};
  const uint8_t *end = bytes + size;
  while (bytes < end) {
    if (end - bytes >= 8 && !(load_little_endian(bytes, 8) & 0x8080808080808080)) {
      bytes += 8;
    } else if (*bytes < 0x80) {
      bytes++;
    } else {
      int character_size = __builtin_clz(~((uint32_t)*bytes << 24));
      if (character_size < 2 || character_size > 4 || character_size > end - bytes) return false;
      uint32_t character = *bytes++ & 0x7f >> character_size;
      for (int index = 1; index < character_size; index++, bytes++) {
        if ((*bytes & 0xc0) != 0x80) return false;
        character = character << 6 | (*bytes & 0x3f);
      }
      bool is_surrogate = character >= 0xd800 && character < 0xe000;
      if (character < MIN_CHARACTER_BY_SIZE[character_size] || character > 0x10ffff || is_surrogate) return false;
    }
  }
  return true;
}
