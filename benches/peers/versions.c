#include "rc.h"
typedef struct T {
  H h;
  I sum;
  struct T *left, *right;
} T; // Empty is null
static void drop(T *t) {
  while (t) {
    if (!uniq(t))
      return dec(t);
    T *left = t->left, *right = t->right;
    DEL(t);
    if (right)
      uniq(right) ? drop(right) : dec(right);
    t = left;
  }
}
INL I total(T *t) { return t ? t->sum : 0; }
// The same node if it is unique, or else a new one like it.
INL T *own(T *t) {
  if (t && uniq(t))
    return t;
  T *new = NEW(T);
  *new = (T){.h.w = 1};
  if (t) {
    new->sum = t->sum;
    incn(new->left = t->left);
    incn(new->right = t->right);
    dec(t);
  }
  return new;
}
static T *add(T *t, I bits, I index, I amount) {
  for (T **hole = &t;;) {
    T *node = *hole = own(*hole);
    node->sum += amount;
    if (!bits--)
      return t;
    hole = index >> bits & 1 ? &node->right : &node->left;
  }
}
static I below(T *t, I bits, I index) {
  I sum = 0;
  while (bits-- && t)
    if (index >> bits & 1)
      sum += total(t->left), t = t->right;
    else
      t = t->left;
  return sum;
}
static void run(void) {
  I bits = opaque(16), kept = opaque(1024), steps = opaque(2000000), sum = 0;
  uint64_t random = 1;
  T *current = 0;
  Arr *history = calloc(1, ASZ(kept));
  history->h.w = 1;
  history->len = history->cap = kept;
  for (I step = 0; step < steps; step++) {
    random = random * 6364136223846793005 + 1442695040888963407;
    I index = random >> 33, slot = mod(step, kept);
    current = add(current, bits, index, random >> 58);
    T *old = at(history, slot);
    if (unlikely(!uniq(history)))
      trap();
    inc(history->d[slot] = current);
    drop(old);
    sum += below(at(history, mod(index >> 11, kept)), bits, index >> 5);
  }
  printf("%ld %ld\n", total(current), sum);
}
