// Copy-on-write arrays of unboxed elements, for the programs whose arrays are never shared when they are pushed to.
#include "rc.h"
typedef struct {
  H h;
  I len, cap;
  char d[];
} Vec;
static Vec NO_ELEMENTS = {.h.rc = 2};
#define VSZ(c, size) (sizeof(Vec) + (c) * (size))
INL Vec *vec(void) { return &NO_ELEMENTS; }
INL void vec_free(Vec *v, size_t size) {
  if (VSZ(v->cap, size) > 128)
    free(v);
  else if (v->cap)
    dealloc(v, VSZ(v->cap, size));
}
static __attribute__((noinline)) Vec *vec_grow(Vec *v, size_t size) {
  I cap = v->cap ? 2 * v->cap : size == 1 ? 8 : 4;
  Vec *w;
  if (VSZ(v->cap, size) > 128)
    w = realloc(v, VSZ(cap, size));
  else {
    w = VSZ(cap, size) <= 128 ? alloc(VSZ(cap, size)) : malloc(VSZ(cap, size));
    w->h.w = 1;
    w->len = v->len;
    memcpy(w->d, v->d, size * v->len);
    vec_free(v, size);
  }
  w->cap = cap;
  return w;
}
#define PUSH(T, v, x)                                                                                                  \
  do {                                                                                                                 \
    T pushed = x;                                                                                                      \
    if (unlikely(!uniq(v) || v->len == v->cap))                                                                        \
      v = vec_grow(v, sizeof(T));                                                                                      \
    I n = v->len;                                                                                                      \
    ((T *)v->d)[n] = pushed;                                                                                           \
    v->len = n + 1;                                                                                                    \
  } while (0)
INL I checked(Vec *v, I i) {
  if (unlikely((uint64_t)i >= (uint64_t)v->len))
    trap();
  return i;
}
#define AT(T, v, i) ((T *)(v)->d)[checked(v, i)]
INL void drop_bytes(Vec *v) {
  if (uniq(v))
    vec_free(v, 1);
  else if (v->cap)
    dec(v);
}
