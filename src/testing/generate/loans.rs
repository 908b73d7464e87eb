//! Values that are read from one object while other code writes, releases or tests objects that may be the same one.

use super::Generator;
use super::types::Ty;

/// In every template, `NODE` is a class, `PARENT`, `CHILD` and `LIST` are data, and `@@` begins a function's name.
const TYPES: &str = "
data PARENT { None, Some(node: weak NODE) }
data CHILD { None, Some(node: NODE) }
data LIST { End, Link(text: [i8], rest: LIST) }
class NODE DEINIT{ text: [i8], spare: [i8], parent: PARENT, child: CHILD }
";

/// The functions that every scenario has, after `fn`.
const FUNCTIONS: [&str; 9] = [
    "@@notify(%node: NODE, %other: &NODE, %x: i64) {\n  %text = load %node, text\n  print %text\nIN_CALLEE  print \"notified\"\n  ret",
    "@@write(%node: &NODE, %x: i64) {\n  %x = and %x, 3\n  %text = fill %x, #(i8: 119)\n  store %node, text, %text\n  ret",
    "@@write_child(%node: &NODE, %x: i64) {\n  %slot = load %node, child\n  match %slot { Some: ^some, None: ^none }\n\
     ^some:\n  %child = field %slot, Some.node\n  call @@write(%child, %x)\n  ret\n^none:\n  ret",
    "@@choose(%a: &NODE, %b: &NODE, %x: i64) -> NODE {\n  %x = and %x, 1\n  switch %x { 0: ^done(%a), _: ^done(%b) }\n\
     ^done(%node: NODE):\n  ret %node",
    "@@get_text(%node: &NODE) -> [i8] {\n  %text = load %node, text\n  ret %text",
    "@@get_lazily(%node: &NODE, %other: &NODE, %x: i64) -> [i8] {\n  %text = load %node, text\n  %n = len %text\n  \
     switch %n { 0: ^fill, 1: ^fill, _: ^done }\n^fill:\n  %text = fill 2, #(i8: 108)\n  store %node, text, %text\n\
     AFTER_STORE  br ^done\n^done:\n  ret %text",
    "@@attach(%parent: &NODE, %child: NODE) {\n  %weak = downgrade %parent\n  %link = make PARENT.Some(%weak)\n  \
     store %child, parent, %link\n  %slot = make CHILD.Some(%child)\n  store %parent, child, %slot\n  ret",
    "@@measure(%node: &NODE) -> i64 {\n  %link = load %node, parent\n  match %link { Some: ^some, None: ^none }\n^some:\n  \
     %weak = field %link, Some.node\n  upgrade %weak, ^alive, ^none\n^alive(%parent: NODE):\n  %n = call @@measure(%parent)\n  \
     %text = load %parent, text\n  %x = len %text\n  %n = add %n, %x\n  ret %n\n^none:\n  ret 1",
    "@@find(%list: LIST, %x: i64) -> ([i8], LIST) {\n  %text = string \"none\"\n  switch %x { 5: ^end, _: ^loop }\n^loop:\n  \
     match %list { Link: ^link, End: ^end }\n^link:\n  %text = field %list, Link.text\n  %list = field %list, Link.rest\n  \
     %n = len %text\n  %again = ne %n, %x\n  if %again, ^loop, ^end\n^end:\n  ret %text, %list",
];

const AFTER_STORE: [&str; 4] = ["", "", "  call @@write(%other, %x)\n", "  store %other, spare, %text\n"];

const IN_CALLEE: [&str; 4] =
    ["", "  keep %node\n", "  call @@write(%other, %x)\n", "  %slot = make CHILD.None\n  store %other, child, %slot\n"];

const CREATE: &str = "@@create(%x: i64) -> NODE {\n  %text = array i8()\n  %link = make PARENT.None\n  \
                      %slot = make CHILD.None\n  %node = new NODE(%text, %text, %link, %slot)\n  call @@write(%node, %x)\n  ret %node";

/// Each defines `%b`, which may be `%a` or its child.
const SECOND_OBJECTS: [&str; 6] = [
    "  %b = call @@create(2)\n",
    "  %b = call @@create(3)\n",
    "  %b = call @@create(%x)\n",
    "  %b = call @@choose(%a, %c, %x)\n",
    "  %b = call @@create(2)\n  %b = call @@choose(%a, %b, %x)\n",
    "  %any = erase %c\n  %b = cast NODE %any\n",
];

/// Each reads a value, runs the statements at `?`, and uses the value. `%P` and `%Q` are objects, and `^L` begins a label.
const LOANS: [&str; 10] = [
    "  %link = load %c, parent\n  match %link { Some: ^Lsome, None: ^Lnone }\n^Lsome:\n  %weak = field %link, Some.node\n  \
     upgrade %weak, ^Lalive, ^Lnone\n^Lalive(%parent: NODE):\n?  call @@notify(%parent, %P, %x)\n  br ^Lnone\n^Lnone:\n",
    "  %node = call @@create(%x)\n  %slot = make CHILD.Some(%node)\n  store %P, child, %slot\n?  %text = load %node, text\n  print %text\n",
    "  %text = load %P, text\n?  print %text\n",
    "  %text = load %P, text\n?  print %text\n  keep %P\n",
    "  %text = call @@get_text(%P)\n?  print %text\n",
    "  %text = call @@get_lazily(%P, %Q, %x)\n?  print %text\n",
    "  %node = call @@choose(%P, %Q, %x)\n  %text = load %node, text\n?  print %text\n",
    "  %link = load %c, parent\n  match %link { Some: ^Lsome, None: ^Lnone }\n^Lsome:\n  %weak = field %link, Some.node\n  \
     upgrade %weak, ^Lalive, ^Lnone\n^Lalive(%parent: NODE):\n?  %text = load %parent, text\n  print %text\n  br ^Lnone\n^Lnone:\n",
    "  %text = load %P, text\n  %i = const i64 2\n  br ^Lloop\n^Lloop:\n?  print %text\n  %text = load %Q, text\n  \
     %i = sub %i, 1\n  switch %i { 0: ^Ldone, _: ^Lloop }\n^Ldone:\n",
    "  %text = load %P, text\n  %list = make LIST.Link(%text, %list)\n  %text, %rest = call @@find(%list, %x)\n?  print %text\n",
];

const STATEMENTS: [&str; 14] = [
    "  call @@write(%P, %x)\n",
    "  call @@write(%b, %x)\n",
    "  call @@write_child(%P, %x)\n",
    "  %other = fill 3, #(i8: 115)\n  store %P, text, %other\n",
    "  %other = load %P, text\n  %other = push %other, #(i8: 112)\n  store %P, text, %other\n",
    "  %new = call @@create(%x)\n  call @@write(%new, 1)\n",
    "  %new = call @@create(%x)\n  %other = load %new, text\n  print %other\n",
    "  %b = call @@create(%x)\n",
    "  %a = call @@create(%x)\n",
    "  %slot = make CHILD.None\n  store %P, child, %slot\n",
    "  %n = call @@measure(%P)\n  print %n\n",
    "  %is_unique, %a = is_unique %a\n  print %is_unique\n",
    "  %x = add %x, 1\n",
    "  %closure = closure @@write_captured(%P)\n  call %closure(%x)\n",
];

impl Generator<'_> {
    /// Calls a new function that holds loans across random statements.
    pub fn hold_loans(&mut self) {
        let Some(budget) = self.budget.checked_sub(1) else { return };
        self.budget = budget;
        let prefix = self.new_name("loans");
        let has_deinit = self.swarm.deinits && self.choices.choose_with_percent(60);
        let mut text = TYPES.replace("DEINIT", if has_deinit { "deinit @@free " } else { "" });
        if has_deinit {
            text += "\nauto fn @@free(%node: &NODE) {\n  %text = load %node, text\n  print \"free\", %text\n  ret\n}\n";
        }
        let write_captured = "@@write_captured(%node: NODE, %x: i64) {\n  call @@write(%node, %x)\n  ret";
        for function in FUNCTIONS.into_iter().chain([CREATE, write_captured]) {
            let modifier = self.choices.choose_one_of(["noinline ", "noinline ", ""]);
            let function = function.replace("AFTER_STORE", self.choices.choose_one_of(AFTER_STORE));
            let function = function.replace("IN_CALLEE", self.choices.choose_one_of(IN_CALLEE));
            text += &format!("\n{modifier}auto fn {function}\n}}\n");
        }
        text += &self.write_loan_scenario();
        if !self.swarm.weak {
            text = text
                .replace("%weak = downgrade %parent\n  %link = make PARENT.Some(%weak)", "%link = make PARENT.None");
        }
        if !self.swarm.uniqueness {
            text = text.replace("%is_unique, %a = is_unique %a", "%is_unique = eq %a, %b");
        }
        for name in ["NODE", "PARENT", "CHILD", "LIST"] {
            text = text.replace(name, &format!("\"{}.{}\"", &prefix[1..], name.to_lowercase()));
        }
        self.text += &text.replace("@@", &format!("{prefix}."));
        self.func.cost += 300 * self.func.repeats;
        let seed = self.varying();
        let result = self.define(Ty::I64, &format!("call {prefix}.run(#)"), &[seed]);
        self.observe(result);
    }

    fn write_loan_scenario(&mut self) -> String {
        let mut text = "\nauto fn @@run(%x: i64) -> i64 {\n  %x = and %x, 7\n  %list = make LIST.End\n  \
                        %a = call @@create(1)\n  %c = call @@create(%x)\n  call @@attach(%a, %c)\n"
            .to_owned();
        text += self.choices.choose_one_of(SECOND_OBJECTS);
        for index in 0..self.choices.choose_integer(1, 4) {
            let mut statements = String::new();
            for _ in 0..self.choices.choose_integer(0, 2) {
                let statement = self.choices.choose_one_of(STATEMENTS);
                statements += &self.choose_objects(statement);
            }
            let loan = self.choices.choose_one_of(LOANS);
            text += &self.choose_objects(loan).replace("^L", &format!("^loan{index}.")).replace('?', &statements);
        }
        for name in ["%a", "%b", "%c"] {
            if self.choices.choose_with_percent(70) {
                text += &format!("  keep {name}\n");
            }
        }
        text + "  ret %x\n}\n"
    }

    fn choose_objects(&mut self, template: &str) -> String {
        let [first, second] = [(); 2].map(|()| self.choices.choose_one_of(["%a", "%b", "%c"]));
        template.replace("%P", first).replace("%Q", second)
    }
}
