use super::*;
use crate::analysis::{Escapes, Shapes};
use crate::ir::{BinaryOp, CompareOp, Inst, Op};
use crate::opt::{Context, PassInfo, Pipeline, Plan};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use std::collections::BTreeSet;

/// Tries a property on random bytes, the same each time, and shrinks those that fail.
fn holds(property: Property, cases: u32) {
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let (mut runner, checker) = (TestRunner::new(config), Checker::default());
    let outcome = runner.run(&prop::collection::vec(any::<u8>(), 0..4000), |bytes| {
        checker.test(property, &bytes).map(drop).map_err(|finding| TestCaseError::fail(finding.to_string()))
    });
    outcome.unwrap_or_else(|error| panic!("{error}"));
}

#[test]
fn any_bytes_load_or_give_diagnostics() {
    holds(Property::Parse, 100);
}

#[test]
fn generated_programs_are_valid_and_survive_printing() {
    holds(Property::Text, 200);
}

#[test]
fn the_pipeline_keeps_events() {
    holds(Property::Pipeline, 200);
}

#[test]
fn each_pass_keeps_events() {
    holds(Property::EachPass, 30);
}

#[test]
fn passes_in_any_order_keep_events() {
    holds(Property::AnyOrder, 150);
}

#[test]
fn what_verifies_runs_clean() {
    holds(Property::Verifier, 80);
}

#[test]
fn output_does_not_depend_on_threads() {
    holds(Property::Threads, 20);
}

#[test]
fn runs_stay_within_their_summaries() {
    holds(Property::Summaries, 60);
}

#[test]
fn types_that_nest_widely_give_a_program_of_modest_size() {
    let runs: [(u8, usize); 18] = [
        (0x32, 1),
        (0x00, 1),
        (0x02, 1),
        (0x0a, 1),
        (0x04, 1),
        (0xc2, 2),
        (0xbb, 1),
        (0xc2, 34),
        (0xff, 1),
        (0xb3, 121),
        (0xff, 1),
        (0xfe, 1),
        (0xff, 87),
        (0xc2, 10),
        (0x00, 7),
        (0x24, 1),
        (0xc2, 19),
        (0x3a, 1),
    ];
    let bytes: Vec<u8> = runs.into_iter().flat_map(|(byte, count)| vec![byte; count]).collect();
    let text = generate_from_bytes(&bytes, &GenerateOptions { externs: true, ..GenerateOptions::default() });
    assert!(text.len() < 500_000, "{} bytes", text.len());
    assert!(load(text.as_bytes()).is_ok());
}

fn programs(count: u64) -> impl Iterator<Item = Module> {
    let options = GenerateOptions { externs: true, ..GenerateOptions::default() };
    (0..count).map(move |seed| load(generate(seed, &options).as_bytes()).unwrap())
}

#[test]
fn the_generator_uses_every_instruction() {
    let written = "const copy destroy keep share make field unpack with new load store swap is_unique downgrade array \
        fill len get set push pop append slice closure call erase is cast print forget adopt acquire address stack peek \
        poke offset add_checked sub_checked mul_checked convert uconvert bitcast select br if switch match upgrade ret \
        become trap pop_front swap_elements";
    let scalar = BinaryOp::ALL.iter().map(|op| op.name()).chain(CompareOp::ALL.iter().map(|op| op.name()));
    let mut unused: BTreeSet<&str> = written.split_whitespace().chain(scalar).collect();
    let mut kinds = std::collections::HashSet::new();
    for module in programs(800) {
        for inst in module.bodies.values().flat_map(|body| body.all_insts()) {
            unused.remove(inst.op.name());
            kinds.extend(
                ["call", "become", "address"].contains(&inst.op.name()).then(|| std::mem::discriminant(&inst.op)),
            );
        }
    }
    assert_eq!(unused, BTreeSet::new());
    assert_eq!(kinds.len(), 8, "three forms of `call`, two of `become` and three of `address`");
}

#[test]
fn escapes_followed_from_one_function_are_those_of_the_whole_module() {
    let mut verdicts = BTreeSet::new();
    for mut module in programs(100) {
        Pipeline::default().run(&mut module, &Default::default()).unwrap();
        let shapes = Shapes::new(&module.decls.types);
        let whole = Escapes::new(&module, &shapes);
        for (func, body) in module.defined() {
            let near = Escapes::for_allocations_in(&module, &shapes, [func]);
            for made in body.all_insts().filter(|inst| inst.op.site().is_some()).map(|inst| inst.results[0]) {
                assert_eq!(near.is_confined(func, made), whole.is_confined(func, made));
                verdicts.insert(near.is_confined(func, made));
            }
        }
    }
    assert_eq!(verdicts.len(), 2, "some values escape, and some do not");
}

#[test]
fn every_pass_changes_one_program_in_twenty() {
    const PROGRAMS: u64 = 200;
    let pipeline = Pipeline::default();
    let run = |mut module: Module| pipeline.run(&mut module, &Workers::default()).unwrap().fired;
    let fired: Vec<&str> = programs(PROGRAMS).flat_map(run).collect();
    for pass in pipeline.passes() {
        let count = fired.iter().filter(|&&name| name == pass).count();
        assert!(count as u64 * 20 >= PROGRAMS, "`{pass}` changes {count} of {PROGRAMS} programs");
    }
}

#[test]
fn degenerate_bytes_give_valid_programs() {
    for byte in [0, 1, 0x55, 0x80, 0xfe, 0xff] {
        Property::Text.assert(&[byte; 4096]);
    }
    Property::Text.assert(&[]);
}

/// Has the net catch a wrong pass, which rewrites each block's instructions, and returns the reduced module.
fn caught(kind: Kind, rewrite: fn(&mut crate::ir::Body, &mut Vec<Inst>)) -> Module {
    let wrong = move |module: &mut Module, _: &Context| {
        for body in module.bodies.values_mut() {
            for block in body.blocks.keys() {
                let mut insts = std::mem::take(&mut body.blocks[block].insts);
                rewrite(body, &mut insts);
                body.blocks[block].insts = insts;
            }
        }
        true
    };
    // Reducing makes many a loop endless, and takes time for each instruction.
    let mut checker = Checker { max_steps: 10_000, ..Checker::default() };
    checker.registry.add(PassInfo::new("wrong", "", wrong));
    let check = Check::Optimize(Plan::empty().then("dead-functions").then("wrong").then("stack"));
    let fails = |module: &Module| checker.check(&check, module).is_err_and(|violation| violation.kind == kind);
    // A run that allocates much is slow, however few its steps.
    let is_quick = |module: &Module| kind != Kind::Memory || module.size() < 400;
    let module = programs(600).filter(is_quick).find(fails).expect("some program shows the fault");
    let reduced = load(reduce(&module, &mut |module, _| fails(module)).as_bytes()).unwrap();
    assert_eq!(checker.blame(&check, &reduced), Some("wrong"));
    reduced
}

fn sink_destroys(insts: &mut [Inst]) {
    insts.sort_by_key(|inst| inst.op == Op::Destroy);
}

#[test]
fn a_late_deinit_is_caught_and_reduced() {
    assert!(caught(Kind::Events, |_, insts| sink_destroys(insts)).size() < 25);
}

#[test]
fn memory_held_too_long_is_caught() {
    assert!(caught(Kind::Memory, |_, insts| sink_destroys(insts)).size() < 25);
}

#[test]
fn only_an_allocation_within_a_cold_function_exempts_the_peak_memory() {
    let sink = |module: &mut Module, _: &Context| {
        let blocks = module.bodies.values_mut().flat_map(|body| body.blocks.values_mut());
        blocks.for_each(|block| sink_destroys(&mut block.insts));
        true
    };
    let mut checker = Checker::default();
    checker.registry.add(PassInfo::new("sink", "", sink));
    let find_violation = |cold_body: &str| {
        let source = format!(
            "fn @allocate() {{ %a = fill 1, 0 destroy %a ret }}
             fn @idle() {{ ret }}
             cold fn @report() {{ {cold_body} }}
             fn @main() {{ call @report() %a = fill 100000, 0 destroy %a %b = fill 100000, 0 destroy %b ret }}"
        );
        let check = Check::Optimize(Plan::empty().then("sink"));
        checker.check(&check, &load(source.as_bytes()).unwrap()).err().map(|violation| violation.kind)
    };
    assert_eq!(find_violation("call @idle() ret"), Some(Kind::Memory));
    assert_eq!(find_violation("call @idle() call @allocate() ret"), None);
    assert_eq!(find_violation("become @allocate()"), None);
}

#[test]
fn an_added_copying_update_is_caught() {
    let reduced = caught(Kind::Copies, |body, insts| {
        let Some(at) = insts.iter().position(|inst| inst.op == Op::Push) else { return };
        let (array, pos) = (insts[at].args[0], insts[at].pos);
        let extra = body.add_value_like(array);
        insts.insert(at + 1, edit::destroy(extra, pos));
        insts.insert(at, Inst::new(Op::Copy, [array], [extra], pos));
    });
    assert!(reduced.size() < 25);
}

#[test]
fn broken_verification_is_caught() {
    assert!(caught(Kind::Invalid, |_, insts| insts.retain(|inst| inst.op != Op::Destroy)).size() < 6);
}

#[test]
fn a_dropped_poke_is_caught() {
    assert!(caught(Kind::Events, |_, insts| insts.retain(|inst| inst.op != Op::Poke)).size() < 10);
}

#[test]
fn a_panic_is_caught() {
    assert!(caught(Kind::Panic, |_, insts| assert!(insts.iter().all(|inst| inst.op != Op::Len))).size() < 6);
}
