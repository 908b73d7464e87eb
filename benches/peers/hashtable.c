#include "rc.h"
typedef struct E {
  H h;
  I key, value;
  struct E *next;
} E; // Chain is a nullable Entry
typedef struct {
  H h;
  Arr *buckets;
  I count;
} Table;
INL E **bucket(Arr *b, I key) {
  I i = (uint64_t)key * 0x9e3779b97f4a7c15 >> 32 & (b->len - 1);
  if (unlikely((uint64_t)i >= (uint64_t)b->len))
    trap();
  return (E **)&b->d[i];
}
static Arr *buckets(I n) {
  Arr *a = calloc(1, ASZ(n));
  a->h.w = 1;
  a->len = a->cap = n;
  return a;
}
INL E *entry(I key, I value, E *next) {
  E *e = NEW(E);
  e->h.w = 1;
  e->key = key;
  e->value = value;
  e->next = next;
  return e;
}
// The entry at a link, copied first if it is shared.
INL E *own(E **link) {
  E *e = *link;
  if (unlikely(!uniq(e))) {
    dec(e);
    incn(e->next);
    e = *link = entry(e->key, e->value, e->next);
  }
  return e;
}
// The link to a key's entry, or the last one. All before it may be written.
INL E **seek(Table *t, I key) {
  if (unlikely(!uniq(t->buckets)))
    trap();
  E **link = bucket(t->buckets, key);
  while (*link && own(link)->key != key)
    link = &(*link)->next;
  return link;
}
static void grow(Table *t) {
  Arr *old = t->buckets, *new = buckets(2 * old->len);
  for (I i = 0; i < old->len; i++)
    for (E **link = (E **)&old->d[i]; *link;) {
      E *e = own(link), **to = bucket(new, e->key);
      *link = e->next;
      e->next = *to;
      *to = e;
    }
  free(old);
  t->buckets = new;
}
INL void put(Table *t, I key, I value) {
  E **link = seek(t, key);
  if (*link)
    (*link)->value = value;
  else {
    *link = entry(key, value, 0);
    if (++t->count > t->buckets->len)
      grow(t);
  }
}
INL void erase(Table *t, I key) {
  E **link = seek(t, key), *e = *link;
  *link = e->next;
  DEL(e);
  t->count--;
}
static void run(void) {
  I keys = opaque(100000), steps = opaque(30000000), total = 0;
  uint64_t random = 1;
  Table t = {.buckets = buckets(8)};
  while (steps-- > 0) {
    random = random * 6364136223846793005 + 1442695040888963407;
    I key = mod(random >> 33, keys);
    E *e = *bucket(t.buckets, key);
    while (e && e->key != key)
      e = e->next;
    if (!e) {
      put(&t, key, 1);
      continue;
    }
    total += e->value;
    if (e->value >= 6)
      erase(&t, key);
    else
      put(&t, key, e->value + 1);
  }
  printf("%ld %ld\n", t.count, total);
}
