#include "rc.h"
enum { LABEL, BUTTON, PANEL };
typedef struct W {
  H h;
  struct W *parent; // weak, and nullable
  I width;
  union {
    Arr *text;
    I clicks;
    struct {
      Arr *children;
      I changes, weak; // the strong references together hold one weak count
    };
  };
} W;
#define LEAF_SIZE 32
static Arr CAPTION = {.h.rc = 2, .len = 7};
static I closed, lost_changes;
INL void drop_weak(W *p) {
  if (p && !--p->weak)
    DEL(p);
}
static void drop(W *w) {
  if (!uniq(w))
    return dec(w);
  W *parent = w->parent;
  closed++;
  if (w->h.tag == PANEL) {
    w->h.rc = 0;
    lost_changes += w->changes;
    Arr *a = w->children;
    if (uniq(a)) {
      for (I i = a->len; i-- > 0;)
        drop(a->d[i]);
      arr_free(a);
    } else
      dec(a);
    drop_weak(w);
  } else
    dealloc(w, LEAF_SIZE);
  drop_weak(parent);
}
INL W *inside(W *panel) {
  panel->weak++;
  return panel;
}
static W *build(W *parent, I depth, I seed) {
  if (!depth) {
    W *w = alloc(LEAF_SIZE);
    w->parent = parent;
    w->width = seed & 7;
    if (w->width < 3)
      w->h.w = HW(LABEL, 0, 0), w->text = &CAPTION;
    else
      w->h.w = HW(BUTTON, 0, 0), w->clicks = 0;
    return w;
  }
  W *p = NEW(W);
  *p = (W){.h.w = HW(PANEL, 0, 0), .parent = parent, .width = 1, .children = empty(), .weak = 1};
  for (I i = 0; i < 4; i++) {
    W *child = build(inside(p), depth - 1, seed = seed * 5 + 3);
    p->children = append(p->children, child);
  }
  return p;
}
static I measure(W *w) {
  I total = w->width;
  if (w->h.tag == PANEL)
    for (I i = w->children->len; i-- > 0;)
      total += measure(at(w->children, i));
  else if (w->h.tag == LABEL)
    total += w->text->len;
  return total;
}
INL W *panel(W *w) {
  if (unlikely(w->h.tag != PANEL))
    trap();
  return w;
}
INL W *descend(W *w, I levels, I path) {
  for (; levels > 0; levels--, path >>= 2)
    w = at(panel(w)->children, path & 3);
  return w;
}
// Nothing is released on the way up, so no upgrade needs to count.
INL void click(W *w) {
  if (w->h.tag != BUTTON)
    return;
  w->clicks++;
  while ((w = w->parent) && w->h.rc)
    w->changes++;
}
INL I replace(W *p, I i, I seed) {
  inc(panel(p));
  W *child = build(inside(p), 1, seed), *old = at(p->children, i);
  if (unlikely(!uniq(p->children)))
    trap();
  p->children->d[i] = child;
  drop(old);
  I width = measure(p);
  drop(p);
  return width;
}
static void run(void) {
  I depth = opaque(7), steps = opaque(3000000), total = 0;
  uint64_t random = 1;
  W *root = build(0, depth, 1);
  while (steps-- > 0) {
    random = random * 6364136223846793005 + 1442695040888963407;
    I path = random >> 33;
    click(descend(root, depth, path));
    total += replace(descend(root, depth - 2, path >> 7), random >> 62, path >> 7);
  }
  printf("%ld %ld %ld\n", total, closed, lost_changes);
  drop(root);
}
