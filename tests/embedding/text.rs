//! Reading and printing the text format.

use rcopt::ir::Workers;
use rcopt::text;

fn printed(files: &[(&str, &str)], workers: &Workers) -> Result<String, String> {
    let files: Vec<_> = files.iter().map(|&(name, text)| (name, text.as_bytes())).collect();
    text::load(&files, workers).map(|module| text::print(&module, workers)).map_err(|errors| errors.to_string())
}

fn print(source: &str) -> Result<String, String> {
    printed(&[("a.rcir", source)], &Workers::default())
}

#[track_caller]
fn prints_as(source: &str, expected: &str) {
    assert_eq!(print(source).as_deref(), Ok(expected));
    assert_eq!(print(expected).as_deref(), Ok(expected));
}

/// Every item and instruction, as the printer writes it. It parses, and need not verify.
const EVERY_FORM: &str = include_str!("every_form.rcir");

#[test]
fn every_form_prints_as_it_was_written() {
    let module = text::parse(&[("every_form.rcir", EVERY_FORM.as_bytes())], &Workers::default()).unwrap();
    snapbox::assert_data_eq!(text::print(&module, &Workers::default()), snapbox::Data::text(EVERY_FORM).raw());
}

#[test]
fn any_line_end_ends_a_comment() {
    for end in ["\n", "\r\n", "\r"] {
        prints_as(&format!("// why{end}fn @f() {{ // }}{end}ret }}"), "fn @f() {\n  ret\n}\n");
    }
}

#[test]
fn alternative_syntax_is_equivalent() {
    prints_as(
        r#"noinline export fn @"f"(%"a": &i8,) -> ("i8",) {
           ^in: switch %a { _: ^out(0xff,), 0x10: ^skip(), }
           ^out(%r: &i8): ret %r   ^never: call @missing(%nothing) ret   ^skip(): br ^out(%a) }"#,
        "export noinline fn @f(%a: i8) -> i8 {\n^in:\n  switch %a { 16: ^skip, _: ^out(-1) }\n\
         ^out(%r: i8):\n  ret %r\n^skip:\n  br ^out(%a)\n}\n",
    );
}

#[test]
fn versions_of_a_name_pass_over_the_names_in_use() {
    prints_as(
        "auto fn @f() { %x = add 1, 2 %x = add %x, 3 %x.1 = add %x, 4 ret }",
        "fn @f() {\n  %x = add 1, 2\n  %x.2 = add %x, 3\n  %x.1 = add %x.2, 4\n  ret\n}\n",
    );
}

#[test]
fn files_share_their_items_and_may_repeat_declarations() {
    let shared = "data Unit { It } extern fn @use(&Unit)";
    let (first, second) = (format!("{shared} fn @a() {{ become @b() }}"), format!("fn @b() {{ ret }} {shared}"));
    assert_eq!(
        printed(&[("a.rcir", &first), ("b.rcir", &second)], &Workers::default()).unwrap(),
        "data Unit { It }\n\nextern fn @use(&Unit)\n\nfn @a() {\n  become @b()\n}\n\nfn @b() {\n  ret\n}\n"
    );
    let errors = printed(&[("a.rcir", &first), ("b.rcir", "\n\nfn @a() { ret }")], &Workers::default()).unwrap_err();
    assert!(errors.contains("--> b.rcir:3:1") && errors.contains("::: a.rcir:1:40"), "{errors}");
}

#[test]
fn an_error_names_the_front_ends_position_first() {
    let errors = print("fn @f(%a: [i8]) !\"m.x\":1:2 {\n  ret !\"m.x\":7:9\n}").unwrap_err();
    let locations: Vec<_> = errors.lines().filter(|line| line.contains(".x:") || line.contains(".rcir:")).collect();
    assert!(locations[0].ends_with("--> m.x:7:9") && locations[1].ends_with("::: a.rcir:1:1"), "{errors}");
    assert!(locations[2].ends_with("(m.x:1:2)"), "{errors}");
}

#[test]
fn the_column_is_right_far_into_a_line() {
    let errors = print(&format!("fn @f() {{ print \"{}\", %x ret }}", "é".repeat(5000))).unwrap_err();
    assert!(errors.contains("a.rcir:1:5021") && errors.len() < 1000, "{errors}");
}

#[test]
fn messages_hold_nothing_that_a_terminal_would_obey() {
    let errors =
        print("fn @f() { \"\u{1b}[2J\" ret !\"\\x1b[2J\":1:1 } fn @g() { keep %x !\"\\x07\":1:1 ret }").unwrap_err();
    assert!(!errors.contains(['\u{1b}', '\u{7}']), "{errors:?}");
}

#[test]
fn line_ends_tabs_and_a_byte_order_mark_change_nothing() {
    let positions = |errors: String| errors.lines().filter(|line| line.contains("-->")).collect::<String>();
    for path in ["corpus/exact/names.rcir", "corpus/errors/names/unknown.rcir", "corpus/errors/syntax/recovery.rcir"] {
        let clean = std::fs::read_to_string(path).unwrap();
        let tabbed = clean.replace("\n  ", "\n\t\t");
        for variant in [&clean.replace('\n', "\r\n"), &format!("\u{feff}{clean}"), clean.trim_end(), &tabbed] {
            assert_eq!(print(variant).map_err(positions), print(&clean).map_err(positions), "{path}");
        }
    }
}

#[test]
fn a_file_cut_off_anywhere_loads_or_says_why_not() {
    let whole = std::fs::read("corpus/exact/names.rcir").unwrap();
    let outcomes = (0..whole.len()).map(|end| text::load(&[("cut.rcir", &whole[..end])], &Workers::default()));
    let errors: Vec<String> = outcomes.filter_map(|outcome| Some(outcome.err()?.to_string())).collect();
    assert!(errors.iter().all(|error| error.contains("cut.rcir:") || error.contains("café.x:")));
    assert!(errors.len() > whole.len() / 2);
}

/// Each function needs a type that no other has met, and the last is wrong.
#[test]
fn the_number_of_threads_changes_nothing() {
    let function = |k| format!("data T{k} {{ A }} auto fn @f{k}(%t: T{k}) {{ %a = fill 2, %t !\"{k}.x\":1:1 ret }}\n");
    let valid: String = (0..3000).map(function).collect();
    for source in [valid.clone(), valid + "fn @g() { keep %x ret }"] {
        let [alone, together] = [1, 3].map(|threads| printed(&[("a.rcir", &source)], &Workers::new(threads)));
        assert_eq!(alone, together);
    }
}

#[test]
fn every_kind_of_line_end_gives_the_same_result() {
    let valid = "// A \"comment.\nfn @main() {\n  print \"a \\\" // b\" // c\n  %x = div 1, 0\n  ret\n}\n";
    let invalid = "fn @f() {\n  print \"open\n}\n\nfn @g() {\n  print %missing\n\n  ret 1\n}\n";
    let compile_source = |source: &str| {
        let module = text::load(&[("a.rcir", source.as_bytes())], &Workers::default()).map_err(|it| it.to_string())?;
        Ok::<_, String>(rcopt::llvm::emit(&module, &Default::default(), &Workers::default()).unwrap())
    };
    assert!(compile_source(valid).is_ok() && compile_source(invalid).is_err());
    for source in [valid, invalid] {
        for line_end in ["\r", "\r\n"] {
            assert_eq!(compile_source(&source.replace('\n', line_end)), compile_source(source));
        }
    }
}

#[test]
fn a_carriage_return_in_a_string_is_kept_where_lines_end_otherwise() {
    prints_as("fn @main() {\r\n  print \"a\rb\"\r\n  ret\r\n}\r\n", "fn @main() {\n  print \"a\\rb\"\n  ret\n}\n");
}
