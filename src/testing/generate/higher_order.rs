//! Families of functions that pass, return and store closures: state-passing actions, counters and reducers.

use super::Generator;
use super::types::Ty;

// In each template, `$` is the family's name, and `PAYLOAD` a type that `@$.create` makes and `@$.measure` reads. `?`
// stands for a statement that may prevent a rewrite, and may use the number `%x`. `«a|b»` is one of its alternatives.

const ARRAY_PAYLOAD: &str = "
FN @$.create(%x: i64) -> PAYLOAD {\n  %r = array i64(%x)\n  ret %r\n}
FN @$.measure(%p: «&|»PAYLOAD) -> i64 {\n  %r = len %p\n  ret %r\n}
FN @$.update(%p: «&|»PAYLOAD, %x: i64) -> PAYLOAD {\n  %p = push %p, %x\n  ret %p\n}
";

const OBJECT_PAYLOAD: &str = "
class PAYLOAD deinit @$.close { id: i64 }
auto fn @$.close(%p: &PAYLOAD) {\n  %id = load %p, id\n  print \"$\", %id\n  ret\n}
FN @$.create(%x: i64) -> PAYLOAD {\n  %r = new PAYLOAD(%x)\n  ret %r\n}
FN @$.measure(%p: «&|»PAYLOAD) -> i64 {\n  %r = load %p, id\n  ret %r\n}
FN @$.update(%p: «&|»PAYLOAD, %x: i64) -> PAYLOAD {\n  store %p, id, %x\n«|  %p = new PAYLOAD(%x)\n»  ret %p\n}
";

const ACTIONS: &str = "
FN @$.pure(%x: i64, %s: STATE) -> (i64, PAYLOAD) {\n?  ret %x, %s\n}
FN @$.put(%x: i64, %s: STATE) -> (i64, PAYLOAD) {\n  %new = call @$.update(%s, %x)\n?  ret %x, %new\n}
FN @$.read(%p: PAYLOAD, %s: STATE) -> (i64, PAYLOAD) {\n  %x = call @$.measure(%p)\n?  ret %x, «%s|%p»\n}
FN @$.bind(%first: ACTION, %next: fn(i64) -> ACTION, %s: STATE) -> (i64, PAYLOAD) {
  %x, %new = call %first(%s)\n?  %action = call %next(%x)\n?CONTINUE}
FN @$.step(%x: i64, %p: «&|»PAYLOAD) -> ACTION {
?  %odd = and %x, 1\n  switch %odd { 0: ^even, _: ^odd }
^even:\n  %r = closure «@$.put(%x)|@$.put(3)»\n  ret %r
^odd:\n?  %r = closure «@$.read(%p)|@$.pure(%x)|@$.put(%x)»\n  ret %r\n}
FN @$.fold(%p: PAYLOAD, %i: i64, %x: i64) -> ACTION {
?  %done = le %i, 0\n  if %done, ^done, ^more
^done:\n  %r = closure @$.pure(%x)\n  ret %r
^more:\n  %i = sub %i, 1\n«  %first = call @$.step(%i, %p)\n  %next = closure @$.fold(%p, %i)\n|\
  %first = call @$.fold(%p, %i, %x)\n  %next = closure @$.then(%p)\n|\
  %first = closure @$.put(%i)\n  %next = closure @$.then(%p)\n  %first = closure @$.bind(%first, %next)\n  \
%next = closure @$.fold(%p, %i)\n»?  %r = closure @$.bind(%first, %next)\n  ret %r\n}
FN @$.then(%p: PAYLOAD, %x: i64) -> ACTION {\n?  «%r = call @$.step(%x, %p)\n  ret %r|%r = closure @$.put(%x)\n  ret %r»\n}
FN @$(%x: i64) -> i64 {
  %i = and %x, 3\n  %p = call @$.create(%x)\n  %s = call @$.create(%i)\n  %action = call @$.fold(%p, %i, %x)
?«|  %x, %s = call %action(%s)\n|»  %x, %s = call %action(%s)\n«|  keep %action\n|  keep %p\n»?\
  %size = call @$.measure(%s)\n  %x = add %x, %size\n  ret %x\n}
";

const COUNTERS: &str = "
class \"$.Box\" { count: i64, items: [i64], last: PAYLOAD }
FN @$.next(%a: \"$.Box\", %p: PAYLOAD, %b: \"$.Box\", %x: i64) -> i64 {
  %old = load %a, count\n  %x = add %x, %old\n  store %b, count, %x\n?  %items = load %a, items\n  %items = push %items, %x
  store %a, items, %items\n«|  store %b, last, %p\n»  %size = call @$.measure(%p)\n  %x = load %b, count\n  %x = add %x, %size
  store %a, count, %x\n«|||  %same = eq %a, %b\n  print %same\n»  ret %x\n}
FN @$.plain(%step: i64, %x: i64) -> i64 {\n  %x = add %x, %step\n  ret %x\n}
noinline auto fn @$.counter(%x: i64) -> fn(i64) -> i64 {
  %items = array i64(%x)\n  %p = call @$.create(7)\n  %a = new \"$.Box\"(%x, %items, %p)\n  %p = call @$.create(8)
  %b = «new \"$.Box\"(1, %items, %p)|new \"$.Box\"(%x, %items, %p)|copy %a»
?  %p = call @$.create(%x)\n«|  store %a, count, 2\n»  %r = closure @$.next(%a, %p, %b)\n«||  store %b, count, 5\n»\
«|  switch %x { 1: ^other, _: ^end }\n^other:\n  %r = closure @$.plain(%x)\n  br ^end\n^end:\n|\
  switch %x { 2: ^other, _: ^end }\n^other:\n  %r = closure @$.plain(4)\n  br ^end\n^end:\n»  ret %r\n}
FN @$(%x: i64) -> i64 {
  %x = and %x, 3\n  %f = call @$.counter(%x)\n?  %g = «copy %f|call @$.counter(%x)»\n  %x = call %f(%x)\n?  %x = call %g(%x)
  %x = call %f(%x)\n  ret %x\n}
";

const REDUCERS: &str = "
class \"$.Scan\" { total: PAYLOAD, reducer: REDUCER }
FN @$.ignore(%p: «&|»PAYLOAD, %x: i64) -> i64 {\n?«||  %x = call @$.measure(%p)\n»  ret %x\n}
FN @$.first(%unused: PAYLOAD, %s: STATE, %old: PREVIOUS, %x: i64) -> PAYLOAD {
  %x = call @$.ignore(%old, %x)
«  %r = call @$.update(%s, %x)\n?  ret %r|  %r = call @$.create(%x)\n?  ret %r|  become @$.renew(%s, %x)»\n}
FN @$.renew(%s: STATE, %x: i64) -> PAYLOAD {\n?  %r = call @$.update(%s, %x)\n  ret %r\n}
FN @$.second(%s: STATE, %old: PREVIOUS, %x: i64) -> PAYLOAD {
?  %x = call @$.measure(«%s|%s|%old»)\n  %r = «call @$.create(%x)|copy %s»\n  ret %r\n}
FN @$.forward(%inner: REDUCER, %s: STATE, %old: PREVIOUS, %x: i64) -> PAYLOAD {
?  «%r = call %inner(%s, %old, %x)\n  ret %r|become %inner(%s, %old, %x)»\n}
noinline auto fn @$.receive(%scan: «&|»\"$.Scan\", %x: i64) {
  %reducer = load %scan, reducer\n  %s = load %scan, total\n?  %new = call %reducer(%s, %s, %x)\n«||  keep %s\n»\
  store %scan, total, %new\n  ret\n}
FN @$(%x: i64) -> i64 {
  %p = call @$.create(%x)\n  %reducer = closure @$.first(%p)\n  %odd = and %x, 1\n  switch %odd { 0: ^other, _: ^start }
^other:\n  %reducer = closure «@$.second()|@$.forward(%reducer)»\n  br ^start
^start:\n  %s = call @$.create(2)\n  %scan = new \"$.Scan\"(%s, %reducer)\n  call @$.receive(%scan, %x)
?  call @$.receive(%scan, 1)\n«|  %s = call @$.first(%p, %p, %p, 1)\n»  %s = load %scan, total\n  %x = call @$.measure(%s)
  ret %x\n}
";

impl Generator<'_> {
    /// Writes one family, and calls its entry function.
    pub fn call_higher_order(&mut self) {
        let Some(budget) = self.budget.checked_sub(1) else { return };
        self.budget = budget;
        let name = self.new_name("family");
        let has_deinit = self.swarm.deinits && self.choices.choose_with_percent(50);
        let (payload, payload_type) =
            if has_deinit { (OBJECT_PAYLOAD, "\"$.Payload\"") } else { (ARRAY_PAYLOAD, "[i64]") };
        let state = self.choices.choose_one_of(["PAYLOAD", "&PAYLOAD"]);
        let continuation = if state == "PAYLOAD" && self.choices.choose_with_percent(70) {
            "  become %action(%new)\n"
        } else {
            "  %x, %new = call %action(%new)\n  ret %x, %new\n"
        };
        let template = (payload.to_owned() + self.choices.choose_one_of([ACTIONS, COUNTERS, COUNTERS, REDUCERS]))
            .replace("CONTINUE", continuation)
            .replace("ACTION", "fn(STATE) -> (i64, PAYLOAD)")
            .replace("REDUCER", "fn(STATE, PREVIOUS, i64) -> PAYLOAD")
            .replace("STATE", state)
            .replace("PREVIOUS", self.choices.choose_one_of(["PAYLOAD", "&PAYLOAD"]))
            .replace("PAYLOAD", payload_type)
            .replace('$', &name[1..]);
        let text = self.expand_template(&template);
        self.text += &text;
        self.func.cost += 600 * self.func.repeats;
        let seed = self.varying();
        let result = self.define(Ty::I64, &format!("call {name}(#)"), &[seed]);
        self.observe(result);
    }

    /// Chooses each alternative, obstacle and function modifier of `template`.
    fn expand_template(&mut self, template: &str) -> String {
        let mut chosen = String::new();
        for (index, fragment) in template.split(['«', '»']).enumerate() {
            let alternatives: Vec<&str> = if index % 2 == 1 { fragment.split('|').collect() } else { vec![fragment] };
            chosen += alternatives[self.choices.choose_index(alternatives.len())];
        }
        let mut text = String::new();
        for line in chosen.lines() {
            let statement = line.trim_start_matches('?');
            if statement.len() < line.len() {
                text += &self.obstacle();
            }
            let is_noinline = statement.starts_with("FN") && self.choices.choose_with_percent(30);
            text += &statement.replace("FN", if is_noinline { "noinline auto fn" } else { "auto fn" });
            text.push('\n');
        }
        text
    }
}
