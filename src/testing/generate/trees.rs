//! Persistent search trees whose versions share nodes. They provoke what the lowering does for searches, structural
//! comparisons and drops. The templates have the placeholders of [`chains`](super::chains).

use super::Generator;
use super::types::Ty;

/// The type of a node's payload, and the instructions that compute `%payload` from `%x`.
const PAYLOADS: [(&str, &str); 3] = [
    ("i64", "  %payload = mul %x, 3\n"),
    ("[i64]", "  %payload = array i64(%x)\n"),
    // A key of zero has a NaN.
    ("f64", "  %float = convert f64 %x\n  %payload = div %float, %float\n"),
];

/// How a search continues once `%x < %key` has failed.
const SEARCH_TESTS: [&str; 3] = ["eq %x, %key", "le %x, %key", "eq %x, 3"];

/// How a comparison computes `%order` from two nodes. Only some give zero for a node and itself.
const NODE_COMPARISONS: [&str; 5] = [
    "  %order = sub %key, %other_key\n",
    "  %differs = ne %payload, %other_payload\n  %order = convert i64 %differs\n",
    "  %is_less = le %key, %other_key\n  %order = select %is_less, 0, 1\n",
    "  %order = and %key, %other_key\n  %order = and %order, 4\n",
    "  %x = xor %key, %other_key\n?  %order = copy %x\n",
];

impl Generator<'_> {
    pub fn run_tree_versions(&mut self) {
        let Some(budget) = self.budget.checked_sub(1) else { return };
        self.budget = budget;
        let name = self.new_name("tree");
        let ty = format!("\"{}\"", &name[1..]);
        let (payload_type, payload) = self.choices.choose_one_of(PAYLOADS);
        self.text +=
            &format!("\ndata {ty} {{ Leaf, Node(left: {ty}, key: i64, payload: {payload_type}, right: {ty}) }}\n");
        let insert = self.write_insertion(&ty, payload);
        let search = self.write_search(&ty);
        let compare = self.write_comparison(&ty);
        let main = format!(
            "(%x: i64) -> i64 {{\n  %tree = make T.Leaf\n  %snapshot = copy %tree\n  %i = copy 9\n  br ^insert\n^insert:\n  \
             %x = mul %x, 5\n  %x = add %x, 3\n  %x = and %x, 15\n  %tree = call {insert}(%tree, %x)\n  %i = sub %i, 1\n  \
             %phase = and %i, 3\n  switch %phase {{ 1: ^save, _: ^next }}\n^save:\n  \
             %order = call {compare}(%snapshot, %tree)\n  print %order\n  %snapshot = copy %tree\n  br ^next\n^next:\n  \
             switch %i {{ 0: ^done, _: ^insert }}\n^done:\n  %order = call {compare}(%tree, %tree)\n  \
             %depth = call {search}(%snapshot, %x)\n  print %order, %depth\n?  %x = call {search}(%tree, 3)\n  ret %x\n"
        );
        let main = self.link_of_chain(&ty, &main);
        self.func.cost += 1200 * self.func.repeats;
        let seed = self.varying();
        let result = self.define(Ty::I64, &format!("call {main}(#)"), &[seed]);
        self.observe(result);
    }

    /// Writes a function that returns a tree with one more key, and returns its name.
    fn write_insertion(&mut self, ty: &str, payload: &str) -> String {
        let text = format!(
            "(%tree: T, %x: i64) -> T {{\n  match %tree {{ Leaf: ^leaf, Node: ^node }}\n^leaf:\n{payload}  \
             %tree = make T.Node(%tree, %x, %payload, %tree)\n  ret %tree\n^node:\n  \
             %left, %key, %stored, %right = unpack %tree, Node\n  %is_less = lt %x, %key\n  if %is_less, ^left, ^right\n\
             ^left:\n  %left = call SELF(%left, %x)\n  br ^rebuild\n^right:\n  %right = call SELF(%right, %x)\n  br ^rebuild\n\
             ^rebuild:\n  %tree = make T.Node(%left, %key, %stored, %right)\n  ret %tree\n"
        );
        self.link_of_chain(ty, &text)
    }

    /// Writes a function that returns the depth at which a search ends, and returns its name.
    fn write_search(&mut self, ty: &str) -> String {
        let test = self.choices.choose_one_of(SEARCH_TESTS);
        let text = format!(
            "(%tree: &T, %x: i64) -> i64 {{\n  %depth = copy 0\n  br ^loop\n^loop:\n  \
             match %tree {{ Leaf: ^missing, Node: ^node }}\n^node:\n  %depth = add %depth, 1\n  \
             %left = field %tree, Node.left\n  %key = field %tree, Node.key\n  %right = field %tree, Node.right\n  \
             %is_less = lt %x, %key\n  if %is_less, ^left, ^test\n^left:\n  %tree = copy %left\n  br ^loop\n^test:\n  \
             %is_found = {test}\n  if %is_found, ^found, ^right\n^right:\n  %tree = copy %right\n  br ^loop\n\
             ^found:\n  ret %depth\n^missing:\n  ret -1\n"
        );
        self.link_of_chain(ty, &text)
    }

    /// Writes a recursive comparison of two trees, and returns its name.
    fn write_comparison(&mut self, ty: &str) -> String {
        let node_comparison = self.choices.choose_one_of(NODE_COMPARISONS);
        let format_reads =
            |field| format!("  %{field} = field %tree, Node.{field}\n  %other_{field} = field %other, Node.{field}\n");
        let reads = ["left", "key", "payload", "right"].map(format_reads).concat();
        let counterpart = self.choices.choose_one_of(["left", "left", "left", "right"]);
        let leaf_order = self.choices.choose_one_of([0, 0, 0, 7]);
        let text = format!(
            "(%tree: &T, %other: &T) -> i64 {{\n  match %tree {{ Leaf: ^leaf, Node: ^node }}\n^leaf:\n  \
             match %other {{ Leaf: ^leaves, Node: ^shorter }}\n^leaves:\n  ret {leaf_order}\n^shorter:\n  ret -1\n^node:\n  \
             match %other {{ Leaf: ^longer, Node: ^nodes }}\n^longer:\n  ret 1\n^nodes:\n{reads}{node_comparison}  \
             switch %order {{ 0: ^left, _: ^done }}\n^left:\n  %order = call SELF(%left, %other_{counterpart})\n  \
             switch %order {{ 0: ^right, _: ^done }}\n^right:\n  %order = call SELF(%right, %other_right)\n  ret %order\n\
             ^done:\n  ret %order\n"
        );
        self.link_of_chain(ty, &text)
    }
}
