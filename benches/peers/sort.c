#include "vec.h"
typedef struct {
  I key;
  Vec *name;
} Item;
typedef struct L {
  H h;
  Item head;
  struct L *tail;
} L;
// Each sort is specialized on its comparison.
INL int by_key(Item a, Item b) { return a.key < b.key; }
INL int by_name(Item a, Item b) {
  Vec *x = a.name, *y = b.name;
  I common = x->len < y->len ? x->len : y->len;
  for (I i = 0; i < common; i++)
    if (x->d[i] != y->d[i])
      return x->d[i] < y->d[i];
  return x->len < y->len;
}
static void quicksort(Vec *v, I low, I high) {
  while (low < high) {
    Item pivot = AT(Item, v, (low + high) >> 1);
    I i = low, j = high;
    do {
      while (by_key(AT(Item, v, i), pivot))
        i++;
      while (by_key(pivot, AT(Item, v, j)))
        j--;
      if (i > j)
        break;
      if (unlikely(!uniq(v)))
        trap();
      Item a = AT(Item, v, i);
      AT(Item, v, i) = AT(Item, v, j);
      AT(Item, v, j) = a;
    } while (++i <= --j);
    quicksort(v, low, j);
    low = i;
  }
}
INL L *cons(Item head, L *tail) {
  L *l = NEW(L);
  l->h.w = 1;
  l->head = head;
  l->tail = tail;
  return l;
}
// The same cell, or a copy if it is shared.
INL L *own(L *l) {
  if (likely(uniq(l)))
    return l;
  dec(l);
  inc(l->head.name);
  incn(l->tail);
  return cons(l->head, l->tail);
}
static L *merge(L *a, L *b) {
  L *result, **hole = &result;
  while (a && b)
    if (by_name(b->head, a->head)) {
      *hole = b = own(b);
      b = *(hole = &b->tail);
    } else {
      *hole = a = own(a);
      a = *(hole = &a->tail);
    }
  *hole = a ? a : b;
  return result;
}
typedef struct {
  L *sorted, *rest;
} Split;
static Split merge_sort(L *l, I n) {
  if (n == 1) {
    l = own(l);
    Split s = {l, l->tail};
    l->tail = 0;
    return s;
  }
  Split first = merge_sort(l, n >> 1), second = merge_sort(first.rest, n - (n >> 1));
  return (Split){merge(first.sorted, second.sorted), second.rest};
}
INL Vec *name(I bits) {
  Vec *v = vec();
  do
    PUSH(char, v, 97 + (bits & 15));
  while (bits >>= 4);
  return v;
}
static I one_round(I count, uint64_t random) {
  Vec *items = vec();
  for (I i = 0; i < count; i++) {
    random = random * 6364136223846793005 + 1442695040888963407;
    I key = random >> 33;
    Item item = {key, name(key & 0xfffff)};
    PUSH(Item, items, item);
  }
  quicksort(items, 0, count - 1);
  L *l = 0;
  for (I i = count; i-- > 0;)
    l = cons(AT(Item, items, i), l);
  vec_free(items, sizeof(Item));
  I hash = 0;
  for (l = merge_sort(l, count).sorted; l;) {
    L *cell = own(l);
    hash = hash * 31 + cell->head.key;
    drop_bytes(cell->head.name);
    l = cell->tail;
    DEL(cell);
  }
  return hash;
}
static void run(void) {
  I count = opaque(100000), rounds = opaque(20), hash = 1;
  while (rounds-- > 0)
    hash = one_round(count, hash);
  printf("%ld\n", hash);
}
