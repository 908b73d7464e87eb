//! The rules that no text can break, and the limits. `corpus/errors` has the rest.

use super::*;
use crate::ir::{
    Block, ClassDef, Constant, DataDef, Edge, Field, ForeignDef, GlobalId, Init, Inst, Linkage, Op, Param,
};
use crate::ir::{Passing, Place, PlaceData, Signature, Type, TypeKind, Value, Variant};
use crate::text;
use cranelift_entity::EntityRef;

const VALID: &str = "
    data List { Nil, Cons(head: i64, tail: List) }
    class Box { list: List }
    const @empty: List = #(List: Nil)
    extern global @environ
    fn @f(%list: &List) -> i64 {
      %tail = field %list, Cons.tail
      call @g()
      match %tail { Nil: ^out(0), _: ^out(1) }
    ^out(%n: i64):
      ret %n
    }
    fn @g() { ret }
    extern fn @variadic(...)";

fn load(source: &str) -> Result<Module, text::Errors> {
    text::load(&[("test.rcir", source.as_bytes())], &Workers::default())
}

/// Applies `corrupt` to the valid module, and asserts that the first error contains `expected_message`.
#[track_caller]
fn assert_rejected(expected_message: &str, corrupt: impl FnOnce(&mut Decls, &mut Body)) {
    let mut module = load(VALID).unwrap();
    corrupt(&mut module.decls, &mut module.bodies[FuncId::new(0)]);
    let errors = verify(&module, &Workers::default()).expect_err(expected_message).diagnostics;
    assert!(errors[0].message.contains(expected_message), "{errors:?}");
}

fn get_first_inst(body: &mut Body) -> &mut Inst {
    &mut body.blocks[Body::ENTRY].insts[0]
}

fn get_first_edge(body: &mut Body) -> &mut Edge {
    &mut body.blocks[Body::ENTRY].edges[0]
}

fn declare_data(decls: &mut Decls, name: &str, field: Field) {
    let variants = vec![Variant { name: "Of".into(), fields: vec![field] }];
    decls.types.declare(TypeKind::Data(DataDef { name: name.into(), variants, prefers_unboxed: false }));
}

#[test]
fn invalid_indices_are_rejected() {
    let (global, invalid_type) = (GlobalId::new(0), Type::new(99));
    assert_rejected("type number", |decls, _| _ = decls.types.intern(TypeKind::Array(invalid_type)));
    assert_rejected("the signature of `@f`", |decls, _| {
        decls.funcs[FuncId::new(0)].signature.results[0].ty = invalid_type
    });
    assert_rejected("`@empty` refers", |decls, _| decls.globals[global].init = Init::Initializer(FuncId::new(9)));
    assert_rejected("`@empty` refers", |decls, _| decls.globals[global].ty = invalid_type);
    assert_rejected("`@empty` refers", |decls, _| decls.globals[global].place = Place::new(99));
    assert_rejected("`is` names something", |_, body| get_first_inst(body).op = Op::Is(invalid_type));
    assert_rejected("`address` names something", |_, body| {
        get_first_inst(body).op = Op::AddressOfGlobal(GlobalId::new(9))
    });
    assert_rejected("place number", |decls, _| _ = decls.add_field(Type::I64, "stray", Type::I64));
    assert_rejected("`call` names something", |decls, _| decls.funcs[FuncId::new(1)].linkage = Linkage::Removed);
    assert_rejected("`load` names something", |_, body| get_first_inst(body).op = Op::Load(Place::new(99)));
    assert_rejected("does not exist", |_, body| get_first_inst(body).args[0] = Value::new(99));
    assert_rejected("a constant or unknown", |_, body| get_first_inst(body).results[0] = Value::new(99));
    assert_rejected("a field that the type", |_, body| get_first_inst(body).op = Op::Field { variant: 1, field: 2 });
    assert_rejected("wrong edges", |_, body| get_first_edge(body).to = Block::new(9));
    assert_rejected("has no case 7", |_, body| get_first_edge(body).case = Some(7));
    assert_rejected("one body for each", |decls, _| _ = decls.funcs.push(decls.funcs[FuncId::new(1)].clone()));
}

#[test]
fn invalid_indices_in_types_are_rejected() {
    let (invalid_type, invalid_func, valid_func) = (Type::new(99), FuncId::new(9), FuncId::new(1));
    let class = |base, deinit, fields| TypeKind::Class(ClassDef { name: "New".into(), base, deinit, fields });
    let foreign = |retain, release| TypeKind::Foreign(ForeignDef { name: "New".into(), retain, release });
    for kind in [
        class(Some(invalid_type), None, Vec::new()),
        class(None, Some(invalid_func), Vec::new()),
        class(None, None, vec![Place::new(99)]),
        foreign(invalid_func, valid_func),
        foreign(valid_func, invalid_func),
    ] {
        assert_rejected("type number", |decls, _| _ = decls.types.declare(kind));
    }
    assert_rejected("type number", |decls, _| declare_data(decls, "New", Field::new("field", invalid_type)));
    assert_rejected("type number", |decls, _| _ = decls.types.intern(TypeKind::Hole(Type::I64)));
    assert_rejected("type number", |decls, _| {
        let later_type = Type::new(decls.types.count() + 1);
        decls.types.intern(TypeKind::Hole(later_type));
        declare_data(decls, "New", Field::new("field", Type::I64));
    });
    assert_rejected("place number", |decls, _| {
        let owner = decls.types.declare(class(None, None, Vec::new()));
        decls.add_field(owner, "field", invalid_type);
    });
    assert_rejected("place number", |decls, _| _ = decls.places.push(PlaceData::Global(GlobalId::new(0))));
    assert_rejected("or its type", |_, body| get_first_inst(body).args[0] = body.add_value(invalid_type, None));
    assert_rejected("a constant or unknown", |_, body| {
        get_first_inst(body).results[0] = body.add_value(invalid_type, None)
    });
    assert_rejected("is no `any`", |_, body| {
        let erased = Constant::Erased(invalid_type, Constant::Scalar(0).into());
        get_first_inst(body).args[0] = body.add_constant(Type::ANY, erased)
    });
}

#[test]
fn reserved_names_and_passing_modes_are_checked() {
    let add_param =
        |decls: &mut Decls, ty, passing| decls.funcs[FuncId::new(2)].signature.params.push(Param { ty, passing });
    assert_rejected("not an integer as unsigned", |decls, _| add_param(decls, Type::F64, Passing::Unsigned));
    assert_rejected("a declared type has that name", |decls, _| {
        declare_data(decls, "u8", Field::new("field", Type::I64));
        add_param(decls, Type::I8, Passing::Unsigned);
    });
    assert_rejected("a declared type has that name", |decls, _| {
        declare_data(decls, Field::I63_NAME, Field { is_i63: true, ..Field::new("field", Type::I64) })
    });
    assert_rejected("only an extern's", |decls, _| {
        decls.funcs[FuncId::new(2)].signature.results.push(Param { ty: Type::STRING, passing: Passing::Elements })
    });
    assert_rejected("`from` in `@g`", |decls, _| {
        let borrowed = Param::borrowed(Type::STRING);
        let signature = &mut decls.funcs[FuncId::new(1)].signature;
        (signature.params, signature.results, signature.borrow_sources) =
            (vec![borrowed; 2], vec![borrowed], vec![1, 0]);
        // Errors are sorted by position, and the call of `@g` is now ill-typed.
        decls.funcs[FuncId::new(0)].linkage = Linkage::Removed;
    });
}

#[test]
fn declarations_are_consistent() {
    let borrowed_scalar = Param { ty: Type::I64, passing: Passing::Borrowed };
    assert_rejected("a scalar as borrowed", |decls, _| {
        decls.funcs[FuncId::new(1)].signature.params.push(borrowed_scalar)
    });
    assert_rejected("the type `ptr`", |decls, _| decls.globals[GlobalId::new(1)].ty = Type::I64);
    assert_rejected("`@f` is declared twice", |decls, _| decls.funcs[FuncId::new(1)].name = "f".into());
    assert_rejected("`weak` needs a class", |decls, _| _ = decls.types.intern(TypeKind::Weak(Type::I64)));
    assert_rejected("is not a class", |decls, _| {
        let class = decls.types.iter().find_map(|(ty, _)| decls.types.class(ty).map(|_| ty)).unwrap();
        if let TypeKind::Class(class) = decls.types.definition_mut(class) {
            class.base = Some(Type::STRING);
        }
    });
    assert_rejected("`List` is declared twice", |decls, _| {
        decls.types.declare(TypeKind::Data(DataDef {
            name: "List".into(),
            variants: Vec::new(),
            prefers_unboxed: false,
        }));
    });
    assert_rejected("only an extern's", |decls, _| decls.funcs[FuncId::new(1)].signature.variadic = true);

    let closure =
        |signature| move |decls: &mut Decls, _: &mut Body| _ = decls.types.intern(TypeKind::Closure(signature));
    let (borrowed, elements) = (Param::borrowed(Type::STRING), Param { ty: Type::ANY, passing: Passing::Elements });
    assert_rejected("has a borrowed result", closure(Signature { results: vec![borrowed], ..Signature::default() }));
    assert_rejected("has a borrowed result", closure(Signature { borrow_sources: vec![0], ..Signature::default() }));
    assert_rejected("`*` needs an array", closure(Signature::new([elements], [])));
}

#[test]
fn a_constant_has_its_type() {
    let set_constant = |constant| {
        move |decls: &mut Decls, _: &mut Body| decls.globals[GlobalId::new(0)].init = Init::Constant(constant)
    };
    let cons = |tail| Constant::Variant(1, [Constant::Scalar(0), tail].into());
    assert_rejected("is no `List`", set_constant(Constant::Variant(1, [].into())));
    assert_rejected("is no `List`", set_constant(cons(Constant::Scalar(0))));
    assert_rejected("is no `List`", set_constant(Constant::Bytes([].into())));
    assert_rejected(
        "nested more than",
        set_constant((0..=Constant::MAX_DEPTH).fold(Constant::Variant(0, [].into()), |tail, _| cons(tail))),
    );
    assert_rejected("is no `bool`", |_, body| {
        get_first_edge(body).args[0] = body.add_constant(Type::BOOL, Constant::Scalar(2))
    });
    assert_rejected("is no `[i8]`", |_, body| {
        get_first_inst(body).args[0] = body.add_constant(Type::STRING, Constant::Array([].into()))
    });
    for (ty, expected_message) in [(Type::ANY, "is no `any`"), (Type::BOOL, "is no `bool`")] {
        let erased = Constant::Erased(ty, Constant::Scalar(2).into());
        assert_rejected(expected_message, |_, body| {
            get_first_inst(body).args[0] = body.add_constant(Type::ANY, erased)
        });
    }
    assert_rejected("is no `any`", |_, body| {
        let nested = Constant::Erased(Type::ANY, Constant::Erased(Type::I64, Constant::Scalar(0).into()).into());
        get_first_inst(body).args[0] = body.add_constant(Type::ANY, nested)
    });
    let use_closure = |func: usize, captures: &'static [Constant], signature| {
        move |decls: &mut Decls, body: &mut Body| {
            let ty = decls.types.intern(TypeKind::Closure(signature));
            get_first_inst(body).args[0] = body.add_constant(ty, Constant::Closure(FuncId::new(func), captures.into()));
        }
    };
    assert_rejected("a function that does not exist", use_closure(9, &[], Signature::default()));
    assert_rejected("is no `fn()`", use_closure(0, &[], Signature::default()));
    assert_rejected("is no `List`", use_closure(0, &[Constant::Scalar(0)], Signature::new([], [Type::I64])));
    assert_rejected("cannot be a closure", use_closure(2, &[], Signature::default()));
    assert_rejected("must be a constant", |_, body| get_first_inst(body).op = Op::Const);
}

#[test]
fn a_body_is_well_formed() {
    assert_rejected("have not been placed", |_, body| body.rc_mode = RcMode::Implicit);
    assert_rejected("not those of the signature", |_, body| body.blocks[Body::ENTRY].params.clear());
    assert_rejected("gives 1 result", |_, body| get_first_inst(body).results.clear());
    assert_rejected("takes a cell", |_, body| {
        let cell = body.add_value(Type::CELL, None);
        body.blocks[Block::new(1)].params.push(cell);
    });
    assert_rejected("must end its block", |_, body| get_first_inst(body).op = Op::Ret);
    assert_rejected("cannot end a block", |_, body| body.blocks[Block::new(1)].term.op = Op::Keep);
    assert_rejected("wrong edges", |_, body| get_first_edge(body).to = Body::ENTRY);
    assert_rejected("wrong edges", |_, body| get_first_edge(body).case = None);
    assert_rejected("wrong edges", |_, body| body.blocks[Block::new(1)].edges.push(Edge::new(Block::new(1), [])));
    assert_rejected("wrong edges", |_, body| {
        let entry = &mut body.blocks[Body::ENTRY];
        entry.set_jump(entry.edges[0].clone());
        entry.edges[0].case = Some(0);
    });
    assert_rejected("a constant or unknown", |_, body| get_first_inst(body).results[0] = get_first_edge(body).args[0]);
    assert_rejected("cannot be reached", |_, body| {
        let unreachable_block = body.add_block(None, Pos::default());
        body.blocks[unreachable_block].term = body.blocks[Block::new(1)].term.clone();
    });
    assert_rejected("not defined on every path", |_, body| {
        get_first_inst(body).args[0] = get_first_inst(body).results[0]
    });
    assert_rejected("never defined", |_, body| get_first_edge(body).args[0] = body.add_value(Type::I64, None));
    assert_rejected("the result of this `field`", |_, body| {
        get_first_inst(body).results[0] = body.add_value(Type::I64, None)
    });
    assert_rejected("is borrowed, but marked as owned", |_, body| {
        let tail = get_first_inst(body).results[0];
        body.values[tail].borrowed = false;
    });
}

#[test]
fn limits_are_exact() {
    let get_error_code = |source: String| load(&source).err().map(|errors| errors.diagnostics[0].code);
    let create_class_chain = |bases: usize| {
        (0..bases)
            .fold("class C0 {}".to_owned(), |text, index| text + &format!(" class C{} : C{index} {{}}", index + 1))
    };
    assert_eq!(get_error_code(create_class_chain(MAX_CLASS_DEPTH)), None);
    assert_eq!(get_error_code(create_class_chain(MAX_CLASS_DEPTH + 1)), Some("class-too-deep"));
    let takes = |count: usize| {
        let repeat_line = |line: fn(usize) -> String| (0..count).map(line).collect::<String>();
        let (globals, takes) = (
            repeat_line(|index| format!("global @g{index}: i64 = 0 ")),
            repeat_line(|index| format!("%v{index} = take @g{index} ")),
        );
        format!("{globals} fn @f() {{ {takes} trap \"stop\" }}")
    };
    assert_eq!(get_error_code(takes(256)), None);
    assert_eq!(get_error_code(takes(257)), Some("too-many-taken"));
}

/// The loader would repair each of these, so they are only parsed.
#[test]
fn no_tail_call_may_reach_a_closure_that_lends_its_captures() {
    for source in [
        "fn @makes(%text: [i8]) -> fn() { %f = closure @reads(%text) #lends ret %f }  fn @f(%f: fn()) { become %f() }",
        "fn @f() { become #(fn(): @reads(\"a\"))() }",
        "const @global: fn() = #(fn(): @reads(\"a\"))  fn @f() { %f = load @global become %f() }",
    ] {
        let source = format!("fn @reads(%text: &[i8]) {{ ret }} {source}");
        let module = text::parse(&[("test.rcir", source.as_bytes())], &Workers::default()).unwrap();
        assert_eq!(verify(&module, &Workers::default()).unwrap_err().diagnostics[0].code, "become-lending-closure");
    }
}
