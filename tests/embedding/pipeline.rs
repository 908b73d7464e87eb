//! Registries, plans, users' passes and listeners.

use rcopt::ir::{FuncId, Module, Op, RcMode, Remark, Workers};
use rcopt::opt::{
    Blame, Context, Listener, OperationCounts, PassInfo, PassOption, PassRun, Pipeline, Plan, Registry, Stats,
    explicit_view,
};
use std::borrow::Cow;
use std::sync::Barrier;

const SUFFIX: PassOption<Cow<str>> = PassOption::new("suffix", Cow::Borrowed("_x"), "What to add");
const TIMES: PassOption<usize> = PassOption::new("times", 1, "How often");
const LOUD: PassOption<bool> = PassOption::new("loud", false, "In capitals");

fn rename(module: &mut Module, context: &Context) -> bool {
    let suffix = context.get(&SUFFIX).repeat(context.get(&TIMES));
    let suffix = if context.get(&LOUD) { suffix.to_uppercase() } else { suffix };
    module.decls.funcs.values_mut().for_each(|func| func.name += &suffix);
    !suffix.is_empty()
}

fn drop_destroys(module: &mut Module, _: &Context) -> bool {
    let blocks = module.bodies.values_mut().flat_map(|body| body.blocks.values_mut());
    blocks.for_each(|block| block.insts.retain(|inst| inst.op != Op::Destroy));
    true
}

fn registry() -> Registry {
    let mut registry = Registry::default();
    registry.add(PassInfo::new("rename", "Renames functions", rename).option(&SUFFIX).option(&TIMES).option(&LOUD));
    registry.add(PassInfo::new("drop-destroys", "Breaks the module", drop_destroys));
    registry
}

fn pipeline(text: &str) -> Pipeline {
    Pipeline::new(&registry(), &text.parse().unwrap()).unwrap()
}

fn load(text: &str) -> Module {
    rcopt::text::load(&[("test.rcir", text.as_bytes())], &Workers::default()).unwrap()
}

fn small() -> Module {
    load("export fn @f(%s: [i8]) { %t = copy %s  print %t  destroy %t  destroy %s  ret }")
}

fn tree() -> Module {
    load(include_str!("../../corpus/programs/rbtree.naive.rcir"))
}

fn name_after(pipeline: &Pipeline) -> String {
    let mut module = small();
    pipeline.run(&mut module, &Workers::default()).unwrap();
    module.decls.funcs.values().next().unwrap().name.clone()
}

#[test]
fn options_come_from_text_or_from_the_api() {
    assert_eq!(name_after(&pipeline("rename")), "f_x");
    assert_eq!(name_after(&pipeline(" rename ( suffix = a, times=2, loud, ) , rename(suffix=7),")), "fAA7");
    let mut plan = Plan::empty().then("rename").then("rename");
    plan.set("rename", "times", 2).unwrap();
    plan.set("rename", "suffix", "b").unwrap();
    assert_eq!(plan.to_string(), "rename(times=2,suffix=b),rename(times=2,suffix=b)");
    assert_eq!(name_after(&Pipeline::new(&registry(), &plan).unwrap()), "fbbbb");
}

#[test]
fn errors_in_a_plan_suggest_a_fix() {
    let error = |text: &str| text.parse().and_then(|plan| Pipeline::new(&registry(), &plan)).unwrap_err().to_string();
    assert_eq!(error("renam"), "there is no pass `renam`; did you mean `rename`?");
    assert_eq!(error("rename(time=2)"), "the pass `rename` has no option `time`; did you mean `times`?");
    assert_eq!(error("rename(q=2)"), "the pass `rename` has no option `q`; choose from suffix, times, loud");
    assert_eq!(error("drop-destroys(q)"), "the pass `drop-destroys` has no option `q`; there are none");
    assert_eq!(
        error("rename(times=-1)"),
        "`times` takes a whole number, 0 or more, not `-1`; for example `rename(times=1)`"
    );
    assert_eq!(error("rename(loud=1)"), "`loud` takes `true` or `false`, not `1`; for example `rename(loud=false)`");
    assert!(error("rename(times=1").starts_with("expected `)` at the end of"));
    assert!(error("rename rename").starts_with("expected `,` before `rename`"));
    assert!(error("rename,,").starts_with("expected the name of a pass before `,`"));
}

#[test]
fn two_pipelines_with_different_options_run_at_once() {
    const ITERATIONS: usize = 20;

    let both_running = Barrier::new(2);
    let mut registry = registry();
    registry.add(PassInfo::new("meet", "Waits for the other thread", move |_: &mut Module, _: &Context| {
        both_running.wait().is_leader()
    }));
    let names = |text: &str| {
        let pipeline = Pipeline::new(&registry, &text.parse().unwrap()).unwrap();
        (0..ITERATIONS).map(|_| name_after(&pipeline)).collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        let first = scope.spawn(|| names("meet,default,rename(suffix=a),meet"));
        let second = scope.spawn(|| names("meet,rename(suffix=b,times=3),default,meet"));
        assert_eq!(first.join().unwrap(), ["fa"; ITERATIONS]);
        assert_eq!(second.join().unwrap(), ["fbbb"; ITERATIONS]);
    });
}

#[test]
fn one_pipeline_serves_modules_that_move_between_threads() {
    let pipeline = Pipeline::default();
    let optimized = |mut module: Module, threads| {
        pipeline.run(&mut module, &Workers::new(threads)).unwrap();
        rcopt::text::print(&module, &Workers::default())
    };
    let expected = optimized(tree(), 1);
    std::thread::scope(|scope| {
        let runs =
            [1, 2, 3].map(|threads| (tree(), threads)).map(|(module, n)| scope.spawn(move || optimized(module, n)));
        runs.into_iter().for_each(|run| assert_eq!(run.join().unwrap(), expected));
    });
}

#[test]
fn a_users_pass_sees_implicit_bodies_only_if_it_asks() {
    let sees_implicit = |module: &mut Module, _: &Context| module.defined().any(|f| f.1.rc_mode == RcMode::Implicit);
    let mut registry = Registry::default();
    registry.add(PassInfo::new("plain", "", sees_implicit));
    registry.add(PassInfo::new("eager", "", sees_implicit).accept_implicit());
    let fired_between_all = |probe: &str| {
        let plan = Pipeline::default().passes().fold(Plan::empty(), |plan, pass| plan.then(pass).then(probe));
        let summary = Pipeline::new(&registry, &plan).unwrap().run(&mut tree(), &Workers::default()).unwrap();
        summary.fired.contains(&probe)
    };
    assert!(!fired_between_all("plain"));
    assert!(fired_between_all("eager"));
}

#[test]
fn an_invalid_module_is_blamed_on_what_broke_it() {
    let blame = |pipeline: Pipeline, module: &mut Module| pipeline.run(module, &Workers::default()).unwrap_err().blame;
    let mut module = small();
    assert_eq!(blame(pipeline("drop-destroys,rename"), &mut module), Blame::Pipeline);
    assert_eq!(blame(pipeline("rename"), &mut module), Blame::Input);
    assert_eq!(blame(pipeline("drop-destroys,rename").verify_each(true), &mut small()), Blame::Pass("drop-destroys"));
}

#[derive(Default)]
struct Log {
    steps: Vec<String>,
    remarks: usize,
}

impl Listener for Log {
    fn before_pass(&mut self, pass: &'static str, _: &Module) {
        self.steps.push(format!("before {pass}"));
    }

    fn after_pass(&mut self, run: &PassRun, module: &Module) {
        assert!(explicit_view(module).defined().all(|(_, body)| body.rc_mode == RcMode::Explicit));
        self.steps.push(format!("after {} {}", run.pass, run.changed));
    }

    fn wants_remarks(&self) -> bool {
        true
    }

    fn remark(&mut self, _: &Remark, _: FuncId, _: &Module) {
        self.remarks += 1;
    }
}

#[test]
fn listeners_hear_of_each_pass_in_order() {
    let mut log = Log::default();
    let summary =
        pipeline("rename(times=0),rename,rename").run_with(&mut small(), &Workers::default(), &mut [&mut log]);
    let rest = ["before rename", "after rename true"].repeat(2);
    assert_eq!(log.steps, [&["before rename", "after rename false"], &rest[..]].concat());
    assert_eq!(summary.unwrap().fired, ["rename"]);
}

#[test]
fn remarks_are_made_only_on_request_and_change_nothing() {
    let (workers, mut log) = (Workers::default(), Log::default());
    let (mut unobserved, mut observed) = (tree(), tree());
    Pipeline::default().run(&mut unobserved, &workers).unwrap();
    Pipeline::default().run_with(&mut observed, &workers, &mut [&mut log]).unwrap();
    assert!(unobserved.bodies.values().all(|body| body.remarks.is_empty()));
    assert!(log.remarks > 0);
    assert_eq!(rcopt::text::print(&unobserved, &workers), rcopt::text::print(&observed, &workers));
}

#[test]
fn stats_count_what_the_passes_remove() {
    let mut stats = Stats::default();
    Pipeline::default().run_with(&mut small(), &Workers::default(), &mut [&mut stats]).unwrap();
    assert_eq!(stats.rows[0].before, OperationCounts { instructions: 5, copies: 1, destroys: 2, builds: 0 });
    let after = stats.rows.last().unwrap().after;
    assert_eq!((after.copies, after.destroys), (0, 1));
}

#[test]
fn a_users_pass_gets_cached_analyses_that_follow_its_edits() {
    fn remove_prints(module: &mut Module, context: &Context) -> bool {
        let main = module.decls.main().unwrap();
        let before = context.effects(module);
        assert!(std::sync::Arc::ptr_eq(&before, &context.effects(module)));
        assert!(before.of_func(main).traits.contains(rcopt::ir::Traits::EVENT));
        module.bodies[main].blocks.values_mut().for_each(|block| block.insts.clear());
        assert!(context.effects(module).of_func(main).traits.is_empty());
        true
    }
    let mut registry = Registry::default();
    registry.add(PassInfo::new("remove-prints", "", remove_prints));
    let pipeline = Pipeline::new(&registry, &"default,remove-prints".parse().unwrap()).unwrap();
    let mut module = rcopt::text::load(&[("a.rcir", b"fn @main() { print 1 ret }")], &Workers::default()).unwrap();
    assert!(pipeline.run(&mut module, &Workers::default()).unwrap().fired.contains(&"remove-prints"));
}
