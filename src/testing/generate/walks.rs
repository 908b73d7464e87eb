//! Recursive walks whose early exits, redundant stores and replaced parameters provoke `early-exits`, `thread`, peeling
//! and `reborrow`. The templates have the placeholders of [`chains`](super::chains), and `NODE` for a class.

use super::Generator;
use super::types::Ty;

/// What follows the recursive call of a path compression. `%last` is its result, and `%link` the loaded value.
const COMPRESSIONS: [&str; 4] = [
    "  %link = make T.Set(%last)\n  store %node, link, %link\n",
    "?  %link = make T.Set(%last)\n  store %node, link, %link\n?",
    "  %unset = make T.Unset\n  store %other, link, %unset\n  %link = make T.Set(%last)\n  store %node, link, %link\n",
    "  store %node, link, %link\n?",
];

/// How an evaluator continues with a new `%scope`.
const SCOPE_REPLACEMENTS: [&str; 3] = [
    "  become SELF(%scope, %x)\n",
    "  %x = call SELF(%scope, %x)\n  ret %x\n",
    "  %n = call SELF(%scope, %x)\n  %x = shr %x, 1\n  %x = call SELF(%scope, %x)\n  ret %x\n",
];

impl Generator<'_> {
    pub fn run_walk(&mut self) {
        let Some(budget) = self.budget.checked_sub(1) else { return };
        self.budget = budget;
        let name = self.new_name("walk");
        let (ty, class) = (format!("\"{}\"", &name[1..]), format!("\"{}.node\"", &name[1..]));
        let deinit = if self.choices.choose_with_percent(30) {
            let text = format!("(%node: &{class}) {{\n  %x = load %node, rank\n  print \"node\", %x\n  ret\n");
            format!(" deinit {}", self.link_of_chain(&ty, &text))
        } else {
            String::new()
        };
        self.text += &format!("\nclass {class}{deinit} {{ link: {ty}, rank: i64 }}\n");
        let main = match self.choices.choose_index(3) {
            0 => self.write_path_compression(&ty, &class),
            1 => self.write_evaluator(&ty, &class),
            _ => self.write_ancestor_walk(&ty, &class),
        };
        let text = format!("(%x: i64) -> i64 {{\n  %x = and %x, 7\n  %link = make T.Unset\n{main}  ret %x\n");
        let main = self.link_of_chain(&ty, &text.replace("NODE", &class));
        self.func.cost += 300 * self.func.repeats;
        let seed = self.varying();
        let result = self.define(Ty::I64, &format!("call {main}(#)"), &[seed]);
        self.observe(result);
    }

    /// Writes a union-find over a chain of nodes, and returns the instructions that use it.
    fn write_path_compression(&mut self, ty: &str, class: &str) -> String {
        self.text += &format!("data {ty} {{ Unset, Set(node: {class}) }}\n");
        let compression = self.choices.choose_one_of(COMPRESSIONS);
        let find = format!(
            "(%node: NODE, %other: NODE, %x: i64) -> NODE {{\n  %link = load %node, link\n  \
             match %link {{ Unset: ^root, Set: ^set }}\n^root:\n?  ret %node\n^set:\n  %next = field %link, Set.node\n  \
             %last = call SELF(%next, %other, %x)\n{compression}  ret %last\n"
        );
        let find = self.link_of_chain(ty, &find.replace("NODE", class));
        let other = self.choices.choose_one_of(["%first", "%node"]);
        let query = format!("  %root = call {find}(%node, {other}, %x)\n?  %n = load %root, rank\n  print %n\n");
        format!(
            "  %first = new NODE(%link, 9)\n  %node = copy %first\n  %i = and %x, 3\n  br ^build\n^build:\n  \
             %link = make T.Set(%node)\n  %node = new NODE(%link, %i)\n  %i = sub %i, 1\n  \
             switch %i {{ -1: ^find, _: ^build }}\n^find:\n{query}{query}"
        )
    }

    /// Writes a recursive function that replaces its scope on one path, and returns the instructions that call it.
    fn write_evaluator(&mut self, ty: &str, class: &str) -> String {
        self.text += &format!("data {ty} {{ Unset, Bind(node: {class}, outer: {ty}) }}\n");
        let replacement = self.choices.choose_one_of(SCOPE_REPLACEMENTS);
        let evaluate = format!(
            "(%scope: T, %x: i64) -> i64 {{\n  %kind = and %x, 3\n  %x = shr %x, 2\n  \
             switch %kind {{ 0: ^name, 1: ^sum, 2: ^skip, _: ^bind }}\n^name:\n  \
             match %scope {{ Unset: ^free, Bind: ^bound }}\n^free:\n  ret 0\n^bound:\n  %node = field %scope, Bind.node\n  \
             %x = load %node, rank\n  ret %x\n^sum:\n  %left = call SELF(%scope, %x)\n  %right = call SELF(%scope, %x)\n  \
             %x = add %left, %right\n?  ret %x\n^skip:\n  %x = call SELF(%scope, %x)\n  ret %x\n^bind:\n  \
             %link = make T.Unset\n  %node = new NODE(%link, %x)\n  %scope = make T.Bind(%node, %scope)\n{replacement}"
        );
        let evaluate = self.link_of_chain(ty, &evaluate.replace("NODE", class));
        format!(
            "  %node = new NODE(%link, 9)\n  %scope = make T.Bind(%node, %link)\n  %code = mul %x, 109\n  \
             %first = call {evaluate}(%scope, %code)\n?  %code = add %code, 45\n  %x = call {evaluate}(%scope, %code)\n  \
             %x = add %x, %first\n"
        )
    }

    /// Declares a subclass and a weak link, and returns the instructions that climb a chain of those.
    fn write_ancestor_walk(&mut self, ty: &str, class: &str) -> String {
        let subclass = format!("{}.parent\"", &class[..class.len() - 1]);
        self.text += &format!("class {subclass} : {class} {{}}\ndata {ty} {{ Unset, Set(parent: weak {subclass}) }}\n");
        let kept = self.choices.choose_one_of(["  keep %top\n  keep %middle\n", "  keep %middle\n", ""]);
        let (kept_before, kept_after) = if self.choices.choose_with_percent(70) { ("", kept) } else { (kept, "") };
        format!(
            "  %top = new {subclass}(%link, 9)\n  %weak = downgrade %top\n  %link = make T.Set(%weak)\n  \
             %middle = new {subclass}(%link, %x)\n  %weak = downgrade %middle\n  %link = make T.Set(%weak)\n  \
             %leaf = new NODE(%link, 1)\n  %node = copy %leaf\n{kept_before}  br ^climb\n^climb:\n  \
             %link = load %node, link\n  match %link {{ Unset: ^done, Set: ^set }}\n^set:\n  \
             %weak = field %link, Set.parent\n  upgrade %weak, ^alive, ^done\n^alive(%parent: {subclass}):\n  \
             %n = load %parent, rank\n  %x = add %x, %n\n?  %node = cast NODE %parent\n  br ^climb\n^done:\n  \
             keep %leaf\n{kept_after}"
        )
    }
}
