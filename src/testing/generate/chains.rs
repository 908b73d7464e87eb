//! Chains of functions that build, rework and read a list or a tree, each passing its result to the next.

use super::Generator;
use super::types::Ty;

/// How each of a chain's functions is written. `SELF` is its name, `T` the type, and each `?` a placeholder for
/// something that may prevent fusion. `%x` is a number there.
const SOURCES: [&str; 3] = [
    "if %done, ^end, ^more\n^more:\n?  %rest = call SELF(%less)\n?  %r = make T.Link(%x, %rest)\n  ret %r\n",
    "if %done, ^end, ^more\n^more:\n?  %rest = call SELF(%less)\n  %odd = and %x, 1\n  switch %odd { 0: ^two, _: ^skip }\n\
     ^two:\n  %r = make T.Link(%less, %rest)\n  %r = make T.Link(%x, %r)\n  ret %r\n^skip:\n?  ret %rest\n",
    "if %done, ^end, ^more\n^more:\n  %half = shr %less, 1\n  %left = call SELF(%half)\n?  %half = shr %x, 1\n  \
     %right = call SELF(%half)\n  %r = make T.Fork(%left, %right)\n  %r = make T.Link(%x, %r)\n?  ret %r\n",
];
const STAGES: [&str; 4] = [
    "?  %x = mul %x, 3\n  %rest = call SELF(%tail)\n?  %r = make T.Link(%x, %rest)\n  ret %r\n",
    "  %odd = and %x, 1\n  switch %odd { 0: ^pass, _: ^skip }\n^pass:\n?  %rest = call SELF(%tail)\n  \
     %r = make T.Link(%x, %rest)\n  ret %r\n^skip:\n?  ONWARD\n",
    "  switch %x { 2: ^same, _: ^on }\n^same:\n?  ret %it\n^on:\n  %rest = call SELF(%tail)\n  \
     %r = make T.Link(%x, %rest)\n  ret %r\n",
    "?  %rest = call SELF(%tail)\n  %r = make T.Fork(%rest, %rest)\n  ret %r\n",
];
/// `AGAIN` goes on with `%it` and `%sum`.
const SINKS: [&str; 4] = [
    "?  %sum = mul %sum, 31\n  %sum = add %sum, %x\n  %it = copy %tail\nAGAIN",
    "  %sum = add %sum, %x\n  switch %x { 3: ^end, _: ^on }\n^on:\n?  %it = copy %tail\nAGAIN",
    "  %it = copy %tail\n  match %it { Link: ^peek, _: ^on }\n^peek:\n  %sum = field %it, Link.head\n  br ^on\n^on:\n?AGAIN",
    "?  %sum = call SELF(%tail, %sum)\n?  %sum = mul %sum, 7\n  %sum = xor %sum, %x\n  ret %sum\n",
];

const OPEN: &str = "  match %it { End: ^end, Link: ^link, Fork: ^fork }\n^link:\n  %x = field %it, Link.head\n  \
                    %tail = field %it, Link.tail\n";
const OPEN_FORK: &str = "^fork:\n  %left = field %it, Fork.left\n  %it = field %it, Fork.right\n";
const END: &str = "^end:\n  %r = make T.End\n  ret %r\n";

impl Generator<'_> {
    pub fn run_chain(&mut self) {
        let Some(budget) = self.budget.checked_sub(1) else { return };
        self.budget = budget;
        let name = self.new_name("chain");
        let ty = format!("\"{}\"", &name[1..]);
        self.text += &format!("\ndata {ty} {{ End, Link(head: i64, tail: {ty}), Fork(left: {ty}, right: {ty}) }}\n");

        let source = self.choices.choose_one_of(SOURCES);
        let start = "(%x: i64) -> T {\n  %less = sub %x, 1\n  %done = le %x, 0\n  ";
        let first = self.link_of_chain(&ty, &format!("{start}{source}{END}"));
        let mut main = format!("(%x: i64) -> i64 {{\n  %x = and %x, 7\n  %it = call {first}(%x)\n");
        for _ in 0..self.choices.choose_one_of([0, 0, 1, 1, 2, 3]) {
            let onward = self.choices.choose_one_of(["become SELF(%tail)", "%r = call SELF(%tail)\n  ret %r"]);
            let stage = self.choices.choose_one_of(STAGES).replace("ONWARD", onward);
            let borrow_sigil = if stage.contains("become") { "" } else { self.choices.choose_one_of(["", "&"]) };
            let fork = "  %left = call SELF(%left)\n  %it = call SELF(%it)\n  %r = make T.Fork(%left, %it)\n  ret %r\n";
            let next = self
                .link_of_chain(&ty, &format!("(%it: {borrow_sigil}T) -> T {{\n{OPEN}{stage}{OPEN_FORK}{fork}{END}"));
            main += &format!("?  %it = call {next}(%it)\n");
        }
        let last = self.sink_of_chain(&ty);
        let call = format!("  %x = call {last}(%it, %x)\n");
        main += &match self.choices.choose_index(8) {
            0 => format!("{call}{call}"),
            1 => format!("  switch %x {{ 5: ^out, _: ^read }}\n^read:\n?{call}  br ^out\n^out:\n"),
            2 => format!(
                "  %i = const i64 2\n  br ^read\n^read:\n{call}  %i = sub %i, 1\n  switch %i {{ 0: ^out, _: ^read }}\n^out:\n"
            ),
            _ => format!("?{call}"),
        };
        let whole = self.link_of_chain(&ty, &(main + "  ret %x\n"));
        self.func.cost += 300 * self.func.repeats;
        let seed = self.varying();
        let result = self.define(Ty::I64, &format!("call {whole}(#)"), &[seed]);
        self.observe(result);
    }

    fn sink_of_chain(&mut self, ty: &str) -> String {
        let (sink, style) = (self.choices.choose_one_of(SINKS), self.choices.choose_index(3));
        let (head, left, again) = match style {
            0 if !sink.contains("SELF") => ("  br ^again\n^again:\n", "", "  br ^again\n"),
            1 => ("", "  %sum = call SELF(%left, %sum)\n", "  become SELF(%it, %sum)\n"),
            _ => ("", "  %sum = call SELF(%left, %sum)\n", "  %sum = call SELF(%it, %sum)\n  ret %sum\n"),
        };
        let text =
            format!("(%it: T, %sum: i64) -> i64 {{\n{head}{OPEN}{sink}{OPEN_FORK}{left}AGAIN^end:\n  ret %sum\n");
        self.link_of_chain(ty, &text.replace("AGAIN", again))
    }

    /// Writes one function, from its parameters on, and returns its name.
    pub fn link_of_chain(&mut self, ty: &str, text: &str) -> String {
        let name = self.new_name("link");
        let word = if self.choices.choose_with_percent(4) { "noinline " } else { "" };
        let text = text.replace("T.", &format!("{ty}.")).replace("T)", &format!("{ty})"));
        let text = text.replace("T,", &format!("{ty},")).replace("T {", &format!("{ty} {{")).replace("SELF", &name);
        let mut whole = format!("\n{word}auto fn {name}");
        for (index, fragment) in text.split('?').enumerate() {
            whole += &if index > 0 { self.obstacle() } else { String::new() };
            whole += fragment;
        }
        self.text += &(whole + "}\n");
        name
    }

    pub fn obstacle(&mut self) -> String {
        match self.choices.choose_index(24) {
            20 => "  print \"link\", %x\n".to_owned(),
            21 => format!("  %n = call {}()\n  %x = xor %x, %n\n  %x = and %x, 7\n", self.random_source()),
            22 => format!("  %heavy = call {}(%x)\n  %n = len %heavy\n", self.ballast_maker()),
            23 if self.dares() => "  %n = sub %x, 2\n  %n = div 1, %n\n".to_owned(),
            _ => String::new(),
        }
    }
}
