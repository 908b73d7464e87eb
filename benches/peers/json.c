#include "vec.h"
enum { NUMBER, TEXT, LIST, OBJECT };
typedef struct {
  I tag;
  union {
    I number;
    Vec *v;
  };
} Json; // unboxed: it contains itself only through arrays
typedef struct {
  Vec *name;
  Json value;
} Member;
typedef struct {
  Vec *text;
  I at;
} Parser; // never escapes, so it is on the stack
static void drop(Json j) {
  if (j.tag == NUMBER)
    return;
  if (j.tag == TEXT)
    return drop_bytes(j.v);
  if (!uniq(j.v))
    return dec(j.v);
  if (j.tag == LIST) {
    for (I i = j.v->len; i-- > 0;)
      drop(((Json *)j.v->d)[i]);
    return vec_free(j.v, sizeof(Json));
  }
  for (I i = j.v->len; i-- > 0;) {
    drop(((Member *)j.v->d)[i].value);
    drop_bytes(((Member *)j.v->d)[i].name);
  }
  vec_free(j.v, sizeof(Member));
}
static Vec *document(I records) {
  Vec *out = vec();
  PUSH(char, out, '[');
  for (I i = 0; i < records; i++) {
    char line[200];
    sprintf(line,
            "{\"id\":%ld,\"name\":\"customer-%ld\",\"tags\":[\"new\",\"a \\\"quoted\\\" tag\"],\"scores\":[%ld,%ld]}%c", i,
            i * 7919, i * 7919 % 1000, i % 97, i + 1 < records ? ',' : ']');
    for (char *c = line; *c; c++)
      PUSH(char, out, *c);
  }
  return out;
}
INL char peek(Parser *p) { return AT(char, p->text, p->at); }
INL char next(Parser *p) {
  char c = peek(p);
  p->at++;
  return c;
}
static Vec *parse_text(Parser *restrict p) {
  Vec *text = vec();
  next(p);
  for (char c; (c = next(p)) != '"';)
    PUSH(char, text, c == '\\' ? next(p) : c);
  return text;
}
INL int more(Parser *p, char end) {
  char c = next(p);
  if (c != ',' && c != end)
    trap();
  return c == ',';
}
static Json parse(Parser *restrict p) {
  Vec *v = vec();
  switch (peek(p)) {
  case '"':
    return (Json){TEXT, .v = parse_text(p)};
  case '[':
    next(p);
    do
      PUSH(Json, v, parse(p));
    while (more(p, ']'));
    return (Json){LIST, .v = v};
  case '{':
    next(p);
    do {
      Member m = {parse_text(p)};
      next(p);
      m.value = parse(p);
      PUSH(Member, v, m);
    } while (more(p, '}'));
    return (Json){OBJECT, .v = v};
  }
  I number = 0;
  while ((uint8_t)(peek(p) - '0') < 10)
    number = number * 10 + next(p) - '0';
  return (Json){NUMBER, number};
}
static I weigh(Json j);
INL I weigh_member(Vec *members, const char *name) {
  for (I i = 0; i < members->len; i++) {
    Member *m = &AT(Member, members, i);
    if (m->name->len == strlen(name) && !memcmp(m->name->d, name, strlen(name)))
      return weigh(m->value);
  }
  return 1;
}
static I weigh(Json j) {
  I total = 0;
  switch (j.tag) {
  case NUMBER:
    return j.number;
  case TEXT:
    return j.v->len;
  case LIST:
    for (I i = 0; i < j.v->len; i++)
      total += weigh(AT(Json, j.v, i));
    return total;
  }
  return weigh_member(j.v, "scores") + weigh_member(j.v, "tags") + weigh_member(j.v, "note");
}
static void run(void) {
  I records = opaque(2000), rounds = opaque(1500), total = 0;
  Vec *text = document(records);
  while (rounds-- > 0) {
    Json j = parse(&(Parser){text, 0});
    total += weigh(j);
    drop(j);
  }
  printf("%ld %ld\n", text->len, total);
}
