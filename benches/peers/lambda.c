#include "rc.h"
enum { INTEGER, BOOLEAN, FUNCTION };
typedef struct {
  I type;
  union {
    I n;
    struct Fn *f;
  };
} Any;
typedef struct Env {
  H h;
  Any value;
  struct Env *outer;
} Env;
// Compiled code is a closure that borrows its environment and lends its captures.
typedef struct Code {
  H h;
  Any (*run)(struct Code *, Env *);
  union {
    struct Code *part[3];
    I depth;
    Any literal;
  };
} Code;
typedef struct Fn {
  H h;
  Any (*call)(struct Fn *, Any);
  Code *body;
  Env *env;
} Fn;
#define RUN(c, env) (c)->run(c, env)
static void free_env(Env *e);
INL void drop_env(Env *e) {
  if (e)
    uniq(e) ? free_env(e) : dec(e);
}
static void free_fn(Fn *f) {
  Env *e = f->env;
  dec(f->body); // the whole program holds it too
  DEL(f);
  drop_env(e);
}
INL void drop_fn(Fn *f) { uniq(f) ? free_fn(f) : dec(f); }
static void free_env(Env *e) {
  Env *outer = e->outer;
  if (e->value.type == FUNCTION)
    drop_fn(e->value.f);
  DEL(e);
  drop_env(outer);
}
INL Any copy(Any a) {
  if (a.type == FUNCTION)
    inc(a.f);
  return a;
}
INL Any expect(I type, Any a) {
  if (unlikely(a.type != type))
    trap();
  return a;
}
INL I integer(Code *c, Env *e) { return expect(INTEGER, RUN(c, e)).n; }
static Any literal(Code *c, Env *e) { return copy(c->literal); }
static Any variable(Code *c, Env *e) {
  for (I depth = c->depth;; depth--, e = e->outer) {
    if (unlikely(!e))
      trap();
    if (!depth)
      return copy(e->value);
  }
}
static Any add(Code *c, Env *e) {
  I a = integer(c->part[0], e);
  return (Any){INTEGER, a + integer(c->part[1], e)};
}
static Any less(Code *c, Env *e) {
  I a = integer(c->part[0], e);
  return (Any){BOOLEAN, a < integer(c->part[1], e)};
}
static Any choose(Code *c, Env *e) {
  if (expect(BOOLEAN, RUN(c->part[0], e)).n)
    return RUN(c->part[1], e);
  return RUN(c->part[2], e);
}
static Any enter(Fn *f, Any argument) {
  Env *inner = NEW(Env);
  inner->h.w = 1;
  inner->value = argument;
  incn(inner->outer = f->env);
  Any result = RUN(f->body, inner);
  drop_env(inner);
  return result;
}
static Any lambda(Code *c, Env *e) {
  Fn *f = NEW(Fn);
  f->h.w = 1;
  f->call = enter;
  inc(f->body = c->part[0]);
  incn(f->env = e);
  return (Any){FUNCTION, .f = f};
}
static Any apply(Code *c, Env *e) {
  Any target = RUN(c->part[0], e), argument = RUN(c->part[1], e);
  Fn *f = expect(FUNCTION, target).f;
  Any result = f->call(f, argument);
  drop_fn(f);
  return result;
}
// The program is tiny, so its code is put together directly.
static Code *code(Any (*run)(Code *, Env *), Code *a, Code *b, Code *c) {
  Code *made = NEW(Code);
  *made = (Code){.h.w = 1, .run = (void *)opaque((I)run), .part = {a, b, c}};
  return made;
}
static Code *number(I n) {
  Code *c = code(literal, 0, 0, 0);
  c->literal = (Any){INTEGER, n};
  return c;
}
static Code *bound(I depth) {
  Code *c = code(variable, 0, 0, 0);
  c->depth = depth;
  return c;
}
static Code *recurse(I step) {
  return code(apply, code(apply, bound(1), bound(1), 0), code(add, bound(0), number(step), 0), 0);
}
static Code *fib(void) {
  Code *body = code(choose, code(less, bound(0), number(2), 0), bound(0), code(add, recurse(-1), recurse(-2), 0));
  return code(lambda, code(lambda, body, 0, 0), 0, 0);
}
static void run(void) {
  printf("%ld\n", integer(code(apply, code(apply, fib(), fib(), 0), number(opaque(36)), 0), 0));
}
