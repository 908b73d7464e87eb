//! Which code is compiled for speed and which for size, and that both behave alike.

use crate::sandbox::Sandbox;
use std::fmt::Write;

const TYPES: &str = "data List { Nil, Cons(head: i64, tail: List) }\n";

/// Returns a function named `name` that allocates a cell.
fn format_allocator(modifier: &str, name: &str, head: usize) -> String {
    format!("{modifier} auto fn @{name}(%tail: List) -> List {{ %list = make List.Cons({head}, %tail) ret %list }}\n")
}

/// Returns the definition of the function `name` in `ir`.
fn find_definition<'a>(ir: &'a str, name: &str) -> &'a str {
    let symbol = format!("@\"rc:{name}\"(");
    let has_name = |text: &&str| text.lines().next().is_some_and(|header| header.contains(&symbol));
    let text = ir.split("\ndefine ").find(has_name).unwrap_or_else(|| panic!("`{name}` is not defined in:\n{ir}"));
    text.split("\n}\n").next().unwrap()
}

fn emit_unoptimized(program: &str) -> String {
    Sandbox::with(&[("a.rcir", program)]).sh("rcopt emit -O0 a.rcir").with_status(0).stdout
}

#[test]
fn only_hot_functions_allocate_inline() {
    let mut program = TYPES.to_owned();
    let cases = [
        ("", "in_loop", true),
        ("", "in_recursion", true),
        ("", "before_loop", false),
        ("", "before_trap", false),
        ("cold", "marked", false),
        ("", "after_marked", false),
        ("export", "exported", true),
    ];
    for (index, (modifier, name, _)) in cases.into_iter().enumerate() {
        program += &format_allocator(modifier, name, index);
    }
    program += "auto fn @recurse(%list: List) { %list = call @in_recursion(%list) call @recurse(%list) ret }
        auto fn @main(%n: i64) {
          %list = make List.Nil %list = call @before_loop(%list) br ^loop
        ^loop: %list = call @in_loop(%list) %n = sub %n, 1 switch %n { 0: ^done, 7: ^rare, 9: ^fail, _: ^loop }
        ^rare: %list = call @marked(%list) br ^after
        ^after: %list = call @after_marked(%list) br ^loop
        ^fail: %list = call @before_trap(%list) trap \"nine\"
        ^done: ret }";
    let ir = emit_unoptimized(&program);
    for (_, name, is_hot) in cases {
        let definition = find_definition(&ir, name);
        assert_eq!(definition.contains("@rc.alloc("), is_hot, "{definition}");
        assert_eq!(definition.contains("optsize"), !is_hot, "{definition}");
    }
}

#[test]
fn cold_functions_have_the_same_output_and_counts() {
    let script = r#"for name in json rbtree lambda; do
          cp "$PROJECT/corpus/programs/$name.auto.rcir" hot.rcir
          sed -E 's/^auto fn/cold &/' hot.rcir >cold.rcir
          for kind in hot cold; do
            rcopt build -O0 --dev --counts $kind.rcir -o $kind; ./$kind $(sed -n 's,^// args: ,,p' hot.rcir) >$kind.out 2>&1
          done
          cmp hot.out cold.out; grep -c '"leaked":0' cold.out
        done"#;
    Sandbox::with(&[]).prints(script, "1\n1\n1\n");
}

/// Returns a module whose recursive `@walk` is a `switch` with `arm_count` arms. Each calls its own function, which
/// reads its own `const`.
fn generate_wide_module(arm_count: usize) -> String {
    let mut program = TYPES.to_owned();
    let (mut cases, mut arms) = (String::new(), String::new());
    let padding = "%n = add %n, 1 ".repeat(100);
    for arm in 0..arm_count {
        _ = writeln!(
            program,
            "const @c{arm}: List = @init{arm}
             auto fn @init{arm}() -> List {{ %nil = make List.Nil %list = make List.Cons({arm}, %nil) ret %list }}
             auto fn @arm{arm}(%n: i64) -> List {{ {padding} %tail = load @c{arm} %list = make List.Cons(%n, %tail) ret %list }}"
        );
        _ = write!(cases, "{arm}: ^arm{arm}, ");
        _ = writeln!(arms, "^arm{arm}: %list = call @arm{arm}(%n) br ^join");
    }
    program
        + &format!(
            "auto fn @walk(%n: i64) -> i64 {{ switch %n {{ {cases} _: ^end }} {arms}
             ^join: %a, %tail = unpack %list, Cons %b = field %tail, Cons.head %n = add %n, 1 %sum = call @walk(%n)
               %sum = add %sum, %a %sum = add %sum, %b ret %sum
             ^end: ret 0 }}
             auto fn @main(%n: i64) {{ %sum = call @walk(%n) print %sum ret }}"
        )
}

#[test]
fn the_arms_of_a_wide_switch_are_hot_only_in_a_small_module() {
    let small = emit_unoptimized(&generate_wide_module(40));
    assert!(find_definition(&small, "arm3").contains("@rc.alloc("));
    let program = generate_wide_module(200);
    let large = emit_unoptimized(&program);
    assert!(!find_definition(&large, "arm3").contains("@rc.alloc("));
    assert!(find_definition(&large, "init3").contains("optnone"));
    Sandbox::with(&[("a.rcir", &program)]).prints("rcopt build -O0 a.rcir -o a; ./a 0", "59800\n");
}

#[test]
fn a_wide_cell_of_which_one_field_is_kept_is_released_as_a_whole() {
    let program = generate_wide_module(200).replace("auto fn @main", "auto fn @unused")
        + "data Wide { End, Of(a: [i8], b: [i8], c: [i8], d: [i8], rest: Wide) }
           fn @get_first(%wide: Wide) -> [i8] {
             %a, %b, %c, %d, %rest = unpack %wide, Of destroy %rest destroy %d destroy %c destroy %b ret %a }
           auto fn @main() {
             %text = fill 2, #(i8: 65) %end = make Wide.End %wide = make Wide.Of(%text, %text, %text, %text, %end)
             %shared = call @get_first(%wide) %unique = call @get_first(%wide) print %shared, %unique ret }";
    assert_eq!(find_definition(&emit_unoptimized(&program), "get_first").matches("Release").count(), 1);
    let script = "rcopt build -O0 --dev --counts a.rcir -o a; ./a 2>counts; grep -c '\"leaked\":0' counts";
    Sandbox::with(&[("a.rcir", &program)]).prints(script, "AA AA\n1\n");
}

#[test]
fn a_large_module_gets_copies_of_a_function_only_in_hot_code() {
    let body = "%x = get %a, %n %n = add %n, %x ".repeat(6);
    let program = format!(
        "export auto fn @callee(%a: &[i64], %n: i64) -> i64 {{ {body} ret %n }}
         export auto fn @padding(%n: i64) -> i64 {{ {} ret %n }}
         noinline auto fn @once(%a: &[i64]) {{ %n = call @callee(%a, 1) print %n ret }}
         auto fn @main(%n: i64) {{ %a = fill %n, 0 call @once(%a) br ^loop
         ^loop: %n = call @callee(%a, %n) %again = gt %n, 0 if %again, ^loop, ^done ^done: ret }}",
        "%n = mul %n, %n ".repeat(11_000)
    );
    let script =
        "rcopt opt a.rcir | grep -E '^(noinline )?fn @(once|main)|call @callee' | grep -oE '@(once|main|callee)'";
    Sandbox::with(&[("a.rcir", &program)]).prints(script, "@once\n@callee\n@main\n");
}

#[test]
fn identical_functions_and_their_drop_glue_are_compiled_once() {
    let (mut program, mut calls) = (String::new(), String::new());
    let padding = "%n = add %n, 1 %n = sub %n, 1 ".repeat(200);
    for index in 0..80 {
        // Only the last instance differs, and only in a callee.
        let step = if index == 79 { 2 } else { 1 };
        _ = writeln!(
            program,
            "data Tree{index} {{ Leaf, Node(left: Tree{index}, right: Tree{index}) }}
             fn @decrement{index}(%n: i64) -> i64 {{ %m = sub %n, {step} ret %m }}
             auto fn @build{index}(%n: i64) -> (Tree{index}, i64) {{
               %tree = make Tree{index}.Leaf %is_leaf = le %n, 0 if %is_leaf, ^leaf, ^node
             ^leaf: ret %tree, 0
             ^node: {padding} %n = call @decrement{index}(%n) %child, %depth = call @build{index}(%n)
               %tree = make Tree{index}.Node(%child, %child) %depth = add %depth, 1 ret %tree, %depth }}"
        );
        _ = write!(calls, "%tree{index}, %depth = call @build{index}(%n) %sum = add %sum, %depth ");
    }
    program += &format!("auto fn @main(%n: i64) {{ %sum = copy 0 {calls} print %sum ret }}");
    let script = "rcopt build -O0 --dev --counts a.rcir -o a; ./a 4 2>counts; grep -c '\"leaked\":0' counts
        nm a | grep -c rc:build; nm a | grep -c rc.Drop.Release";
    Sandbox::with(&[("a.rcir", &program)]).prints(script, "318\n1\n2\n1\n");
}
