//! The usual errors of a new front end each get help that says what to write.

use rcopt::ir::Workers;

const TYPES: &str = "data Pair { Pair(a: i64) }\nclass Node { next: Node }\nglobal @g: i64 = 0\n";

#[track_caller]
fn assert_helped(text: &str, part: &str) {
    let errors = rcopt::text::load(&[("mistake.rcir", text.as_bytes())], &Workers::default()).unwrap_err();
    assert!(errors.diagnostics[0].help.as_ref().is_some_and(|help| help.contains(part)), "{errors}");
}

#[test]
fn in_an_instruction() {
    for (line, part) in [
        ("%x = 5", "`copy 5`"),
        ("%x = %pair", "`copy %pair`"),
        ("%x = \"é\"", "`string \"é\"`"),
        ("x = add 1, 2", "`%x`"),
        ("%x = 1 + 2", "no operators"),
        ("%x = add 1 2", "commas"),
        ("%x = %text[0]", "`get %text, "),
        ("%x = @f(1)", "`call @f("),
        ("print \u{1b}[31m1", "control codes"),
        ("%x = add i64 1, 2", "without its type"),
        ("%x = add @g, 1", "`load @g`"),
        ("%x = copy True", "`true`"),
        ("%x = neg 1", "`sub 0, %x`"),
        ("%x = phi 1, 2", "a parameter"),
        ("return", "`ret`"),
        ("# why", "`//`"),
        ("/* why */", "`//`"),
        ("print 'a'", "double quotes"),
        ("print 1 !\"a.x\":3", "a line and a column"),
        ("br true, ^a, ^b", "`if %flag"),
        ("%x = make Pair(1)", "the type, then the variant"),
        ("%x = field %pair, a", "the variant, then the field"),
        ("%x = array(1)", "the type of an element"),
        ("%x = new Pair(1)", "`make Type.Variant"),
        ("%x = new Node(null)", "Some(it: Node)"),
        ("%x = load %pair, a", "`field`"),
        ("%x = field %node, Node.next", "`load`"),
        ("%x = len %any", "`cast`"),
        ("%x = add %text, %text", "`append`"),
        ("%all = array [i8]() %x = eq %all, %all", "compares their parts"),
        ("%x = select true, %text, %text", "`if`"),
        ("push %text, 1", "`%new = push"),
    ] {
        let params = "%pair: Pair, %node: Node, %text: [i8], %any: any";
        assert_helped(&format!("{TYPES}auto fn @f({params}) {{\n  {line}\n  ret\n}}"), part);
    }
}

#[test]
fn in_an_item() {
    assert_helped("data Point { x: i64, y: i64 }", "a record has one variant");
    assert_helped("data Point { Point(i64, i64) }", "Node(left: Tree");
    assert_helped("global @name: [i8] = \"x\"", "@make_name");
    assert_helped("data Option<T> { None }", "no generics");
    assert_helped("fn @f() -> void { ret }", "no `->`");
    assert_helped("struct Point { x: i64 }", "`data`, `class`");
}
