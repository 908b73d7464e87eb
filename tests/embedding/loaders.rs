//! The loaders defer the RC operations of `auto` functions, and nothing can tell.

use rcopt::ir::{Module, Op, RcMode, Workers};
use rcopt::opt::Pipeline;
use rcopt::{interp, llvm, text};

/// It has a part that outlives its whole, a release on a critical edge, and a block parameter that nothing uses.
const UNOBSERVABLE_RELEASES: &str = "
data List { Nil, Cons(head: i64, tail: List) }
export auto fn @rest(%list: List, %other: List, %flag: bool) -> List {
  %tail = field %list, Cons.tail
  if %flag, ^join(%other), ^more
^more:
  %tail = make List.Cons(1, %other)
  br ^join(%list)
^join(%unused: List):
  ret %tail
}
";

fn load(source: &str) -> Result<Module, text::Errors> {
    text::load(&[("a.rcir", source.as_bytes())], &Workers::default())
}

fn optimized(mut module: Module) -> String {
    Pipeline::default().run(&mut module, &Workers::default()).unwrap();
    text::print(&module, &Workers::default())
}

/// Checks that reading the bodies, which inserts their RC operations, does not change the optimized text.
fn check_deferral_beside(other: &str) {
    let source = format!("{UNOBSERVABLE_RELEASES}{other}");
    let inspected = load(&source).unwrap();
    assert!(inspected.defined().all(|(_, body)| body.rc_mode == RcMode::Explicit), "beside {other}");
    assert_eq!(optimized(load(&source).unwrap()), optimized(inspected), "beside {other}");
}

#[test]
fn a_loaded_module_shows_its_rc_operations() {
    let module =
        text::load_stripped([("a.rcir".to_owned(), UNOBSERVABLE_RELEASES.into())], &Workers::default()).unwrap();
    assert!(module.bodies.values().flat_map(|body| body.all_insts()).any(|inst| inst.op == Op::Destroy));
}

#[test]
fn a_module_that_is_edited_after_a_pipeline_is_verified_again() {
    let mut module =
        load("auto fn @main(%n: i64) { %a = fill %n, 1  %b = push %a, 2  %m = len %b  print %m  ret }").unwrap();
    Pipeline::default().run(&mut module, &Workers::default()).unwrap();
    let mut with_other_declarations = module.clone();
    with_other_declarations.decls = load("fn @main() { ret }").unwrap().decls;
    let main = module.decls.main().unwrap();
    module.bodies[main].blocks.values_mut().for_each(|block| block.insts.retain(|inst| inst.op != Op::Destroy));
    for module in [module, with_other_declarations] {
        assert!(llvm::emit(&module, &Default::default(), &Workers::default()).is_err());
        let outcome = interp::run(&module, &[1], &mut std::io::sink(), &Default::default());
        assert!(matches!(outcome.result.unwrap_err().cause, interp::Cause::Invalid(_)));
    }
}

#[test]
fn deferral_does_not_change_the_optimized_text() {
    for other in [
        "",
        "export fn @drop(%list: List) { destroy %list ret }",
        "class Loud deinit @bye {} fn @bye(%it: &Loud) { ret }",
        "foreign Handle retain @up release @up extern fn @up(ptr)",
        "class Box {} export auto fn @alone(%box: Box) -> bool { %is, %box = is_unique %box ret %is }",
        "class Box {} export auto fn @make_weak(%box: Box) -> weak Box { %weak = downgrade %box ret %weak }",
        "fn @same(%a: &List) -> &List from %a { ret %a }",
        "export fn @local() { %a = array i64(1) #stack destroy %a ret }",
        "class Box { it: List } export fn @out(%b: &Box) { %a = take %b, it refill %b, it, %a ret }",
    ] {
        check_deferral_beside(other);
    }
}

#[test]
fn errors_are_not_deferred() {
    for (other, code) in [
        ("fn @leaks(%a: List) { ret }", "leak"),
        ("auto fn @abandons(%a: List) { abandon %a ret }", "abandon-may-return"),
        ("auto fn @early(%c: bool) -> i64 { if %c, ^a, ^b ^a: %x = const i64 1 br ^b ^b: ret %x }", "unassigned"),
    ] {
        assert_eq!(load(&format!("{UNOBSERVABLE_RELEASES}{other}")).unwrap_err().diagnostics[0].code, code);
    }
}
