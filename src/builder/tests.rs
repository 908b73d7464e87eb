use super::*;
use crate::ir::{BinaryOp, CompareOp, Conversion, FuncId, Init, Module, Param, Purity, Signature, Type, Workers};
use crate::{interp, text};

fn with_main() -> (ModuleBuilder, FuncId) {
    let mut module = ModuleBuilder::new();
    let main = module.declare_function("main", Signature::default()).unwrap();
    (module, main)
}

/// What a module prints. Its text must load again, and it must not leak.
fn output(module: &Module) -> String {
    let printed = text::print(module, &Workers::default());
    let reloaded = text::load(&[("built.rcir", printed.as_bytes())], &Workers::default());
    let mut output = Vec::new();
    let outcome = interp::run(&reloaded.unwrap(), &[], &mut output, &interp::Options::default());
    assert_eq!((outcome.result.unwrap(), outcome.counts.leaked), (0, 0));
    String::from_utf8(output).unwrap()
}

#[track_caller]
fn fails<T>(result: Result<T>, words: &str) {
    let error = result.err().expect("the call fails").to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn each_missed_step_is_named() -> Result {
    let (mut module, main) = with_main();
    fails(module.clone().finish(&Workers::default()), "call `define` or `define_auto`");
    let mut f = module.define(main)?;
    let next = f.block("next");
    f.br(next)?;
    fails(f.ret(&[]), "call `switch_to` on a new block");
    fails(f.finish(), "`^next` has no terminator");
    fails(module.clone().finish(&Workers::default()), "call `finish` on its `FunctionBuilder`");
    fails(module.define(main), "`@main` is defined twice");
    let abort = module.declare_extern("abort", Signature::default(), Purity::Opaque)?;
    fails(module.define(abort), "`@abort` is an extern");
    fails(module.add_field(Type::I64, "x", Type::I64), "`declare_class`");
    fails(module.add_variant(Type::ANY, "A", &[]), "`declare_data`");
    Ok(())
}

#[test]
fn handles_from_elsewhere_are_refused() -> Result {
    let (mut other, _) = with_main();
    let class = other.declare_class("C", None)?;
    let field = other.add_field(class, "x", Type::I64)?;
    let global = other.declare_global("g", Type::PTR, Init::Extern)?;
    other.declare_function("second", Signature::default())?;
    let third = other.declare_function("third", Signature::default())?;

    let (mut module, main) = with_main();
    fails(module.array_type(class), "another module");
    fails(module.define(third), "another module");
    let inner = module.declare_function("inner", Signature::default())?;
    let mut f = module.define_auto(main)?;
    let (one, block, variable) = (f.i64(1), f.block("b"), f.variable("v", Type::I64)?);
    fails(f.load(one, field), "another module");
    fails(f.load_global(global), "another module");
    fails(f.call(third, &[]), "another module");
    let mut g = f.module().define_auto(inner)?;
    fails(g.print(&[one]), "value belongs to another function");
    fails(g.br(block), "block belongs to another function");
    fails(g.read(variable), "variable belongs to another function");
    Ok(())
}

#[test]
fn a_failed_call_changes_nothing() -> Result {
    let (mut module, main) = with_main();
    let (a, b) = (module.declare_data("A"), module.declare_data("B"));
    let (only_a, only_b) = (module.add_variant(a, "Only", &[])?, module.add_variant(b, "Only", &[])?);
    let mut f = module.define_auto(main)?;
    let (one, text, value) = (f.i64(1), f.string("x"), f.make(only_a, &[])?);
    fails(f.binary(BinaryOp::Add, one, text), "in `@main`: operand 2 of `add` must be `i64`");
    fails(f.unpack(value, only_b), "the variant is one of `B`");
    fails(f.ret(&[one]), "0 results");
    fails(f.int(Type::I8, 256), "256 is no `i8`");
    let variable = f.variable("v", Type::I64)?;
    fails(f.assign(variable, text), "cannot be assigned a `[i8]`");
    f.print(&[text, one])?;
    f.ret(&[])?;
    f.finish()?;
    assert_eq!(output(&module.finish(&Workers::default())?), "x 1\n");
    Ok(())
}

#[test]
fn errors_stand_at_the_front_ends_position() -> Result {
    let (mut module, main) = with_main();
    let mut f = module.define(main)?;
    f.array(Type::I64, &[])?;
    f.set_position("main.x", 12, 5);
    f.ret(&[])?;
    f.finish()?;
    fails(module.finish(&Workers::default()), "main.x:12:5");
    Ok(())
}

#[test]
fn a_variable_must_be_assigned_in_either_style() -> Result {
    for define in [ModuleBuilder::define, ModuleBuilder::define_auto] {
        let (mut module, main) = with_main();
        let mut f = define(&mut module, main)?;
        let variable = f.variable("v", Type::I64)?;
        f.read(variable)?;
        f.ret(&[])?;
        fails(f.finish(), "`%v` may be used before it is assigned");
    }
    Ok(())
}

#[test]
fn an_explicit_variable_is_only_a_name() -> Result {
    let (mut module, main) = with_main();
    let mut f = module.define(main)?;
    let (text, again, done) = (f.variable("text", Type::STRING)?, f.block("again"), f.block("done"));
    let (empty, suffix, limit) = (f.array(Type::I8, &[])?, f.string("ab"), f.i64(6));
    f.assign(text, empty)?;
    f.br(again)?;
    f.switch_to(again)?;
    let old = f.read(text)?;
    let new = f.append(old, suffix)?;
    f.assign(text, new)?;
    let length = f.len(new)?;
    let is_short = f.compare(CompareOp::Lt, length, limit)?;
    f.branch(is_short, again, done)?;
    f.switch_to(done)?;
    let whole = f.read(text)?;
    f.print(&[whole])?;
    f.destroy(whole)?;
    f.ret(&[])?;
    f.finish()?;
    let module = module.finish(&Workers::default())?;
    assert!(!text::print(&module, &Workers::default()).contains("copy"));
    assert_eq!(output(&module), "ababab\n");
    Ok(())
}

#[test]
fn objects_globals_and_weak_references() -> Result {
    let (mut module, main) = with_main();
    let class = module.declare_class("Loud", None)?;
    let id = module.add_field(class, "id", Type::I64)?;
    let deinit = module.declare_function("bye", Signature::new([Param::borrowed(class)], []))?;
    module.set_deinit(class, deinit)?;
    let last = module.declare_global("last", Type::I64, Init::Constant(crate::ir::Constant::Scalar(0)))?;

    let mut f = module.define_auto(deinit)?;
    let number = f.load(f.params()[0], id)?;
    f.store_global(last, number)?;
    f.ret(&[])?;
    f.finish()?;

    let mut f = module.define_auto(main)?;
    let (alive, dead, one, two) = (f.block("alive"), f.block("dead"), f.i64(1), f.i64(2));
    f.block_param(alive, class)?;
    let object = f.new_object(class, &[one])?;
    let old = f.swap(object, id, two)?;
    let (is_unique, object) = f.is_unique(object)?;
    let weak = f.downgrade(object)?;
    f.upgrade(weak, alive, dead)?;
    f.switch_to(alive)?;
    f.trap("still alive")?;
    f.switch_to(dead)?;
    let seen = f.load_global(last)?;
    f.print(&[old, is_unique, seen])?;
    f.ret(&[])?;
    f.finish()?;
    assert_eq!(output(&module.finish(&Workers::default())?), "1 true 2\n");
    Ok(())
}

#[test]
fn arrays_raw_memory_and_switch() -> Result {
    let (mut module, main) = with_main();
    let mut f = module.define_auto(main)?;
    let (zero, two, byte) = (f.i64(0), f.i64(2), f.int(Type::I8, -1)?);
    let (filled, bytes) = (f.fill(two, byte)?, f.stack(8, 8)?);
    f.poke(bytes, filled)?;
    let read = f.peek_array(Type::I8, bytes, two)?;
    let (rest, last) = f.pop(read)?;
    let first = f.get(rest, zero)?;
    let wide = f.convert(Conversion::Unsigned, Type::I64, first)?;
    let (found, other) = (f.block("found"), f.block("other"));
    let shown = f.block_param(found, Type::I64)?;
    f.switch(last, [(-1, found.with(&[wide]))], other)?;
    f.switch_to(other)?;
    f.trap("no case")?;
    f.switch_to(found)?;
    f.print(&[shown])?;
    f.ret(&[])?;
    f.finish()?;
    assert_eq!(output(&module.finish(&Workers::default())?), "255\n");
    Ok(())
}

#[test]
fn what_crosses_to_c_and_the_rarer_items_print_as_their_text() -> Result {
    let mut module = ModuleBuilder::new();
    let on_pointer = Signature::new([Param::owned(Type::PTR)], []);
    let retain = module.declare_extern("ref", on_pointer.clone(), Purity::Leaf)?;
    let release = module.declare_extern("unref", on_pointer, Purity::Opaque)?;
    module.declare_foreign("Set", retain, release)?;
    let class = module.declare_class("C", None)?;
    let (weak, task) = (module.weak_type(class)?, module.closure_type(Signature::default())?);
    let environ = module.declare_global("environ", Type::PTR, Init::Extern)?;
    let last = module.declare_global("last", Type::PTR, Init::Constant(crate::ir::Constant::Scalar(0)))?;
    module.set_addrspace(last, 1)?;
    module.declare_const("one", Type::I64, Init::Constant(crate::ir::Constant::Scalar(1)))?;
    let run = module.declare_function("run", Signature::new([Param::owned(task), Param::borrowed(weak)], []))?;
    module.set_noinline(run)?;

    let mut f = module.define(run)?;
    let closure = f.params()[0];
    f.set_name(closure, "task")?;
    for address in [f.address_of_global(environ)?, f.address_of_function(retain)?] {
        f.swap_global(last, address)?;
    }
    assert!(!f.is_ended());
    f.tail_call_closure(closure, &[])?;
    assert!(f.is_ended());
    f.finish()?;
    let printed = text::print(&module.finish(&Workers::default())?, &Workers::default());
    for line in [
        "foreign Set retain @ref release @unref",
        "global @last: ptr addrspace(1) = null",
        "const @one: i64 = 1",
        "noinline fn @run(%task: fn(), %0: &weak C) {",
        "%1 = address @environ",
        "%2 = address @ref",
        "%3 = swap @last, %1",
        "become %task()",
    ] {
        assert!(printed.lines().any(|printed| printed.trim() == line), "no `{line}` in {printed}");
    }
    Ok(())
}

#[test]
fn a_returned_call_becomes_a_tail_call_if_it_borrows_nothing() -> Result {
    let runtime = b"extern fn @external([i8]) -> i64
        auto fn @owning(%text: [i8]) -> i64 { ret 1 }
        auto fn @borrowing(%text: &[i8]) -> i64 { ret 2 }";
    for (callee, is_result_returned, expected) in
        [("owning", true, true), ("owning", false, false), ("borrowing", true, false), ("external", true, false)]
    {
        let mut module = ModuleBuilder::from_text(&[("runtime.rcir", runtime)], &Workers::default())?;
        let func = module.find_function(callee).unwrap();
        let caller = module.declare_export("caller", Signature::new([Param::owned(Type::STRING)], [Type::I64]))?;
        let mut f = module.define_auto(caller)?;
        let text = f.params()[0];
        let result = f.call(func, &[text])?[0];
        let returned = if is_result_returned { result } else { f.i64(0) };
        f.ret_by_tail_call(&[returned])?;
        f.finish()?;
        let printed = text::print(&module.finish(&Workers::default())?, &Workers::default());
        assert_eq!(printed.contains("become"), expected, "{printed}");
    }
    Ok(())
}
