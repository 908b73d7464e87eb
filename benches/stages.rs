//! Times each stage, and the library as a front end uses it: `cargo bench --features capi`.

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use rcopt::ir::{Module, Workers};
use rcopt::opt::Pipeline;
use rcopt::{capi, interp, llvm, text, verify};
use std::path::Path;
use std::process::{Command, Stdio};

const SMALL: &[u8] = include_bytes!("../corpus/programs/rbtree.naive.rcir");

/// One program as a person would write it, and a large module of ordinary functions.
fn inputs() -> [(&'static str, Vec<u8>); 2] {
    let large = Command::new("benches/shapes.py").args(["module", "100000"]).output().expect("Python runs");
    assert!(large.status.success(), "{}", String::from_utf8_lossy(&large.stderr));
    [("rbtree", SMALL.to_vec()), ("module-100k", large.stdout)]
}

fn load(source: &[u8]) -> Module {
    text::load(&[("input.rcir", source)], &Workers::default()).unwrap()
}

fn optimized(mut module: Module, pipeline: &Pipeline) -> Module {
    pipeline.run(&mut module, &Workers::default()).unwrap();
    module
}

fn emit(module: &Module) -> String {
    llvm::emit(module, &llvm::Options::default(), &Workers::default()).unwrap()
}

/// From text to the size of its LLVM IR, in a fresh session.
#[expect(unsafe_code, reason = "it calls the C API as C would")]
fn compile_through_c(source: &[u8]) -> usize {
    let file = capi::RcoptFile { name: c"input.rcir".as_ptr(), text: source.as_ptr().cast(), length: source.len() };
    let (mut session, mut length) = (capi::rcopt_new(), 0);
    // SAFETY: there is one file, and it outlives the call.
    assert_eq!(unsafe { capi::rcopt_load(Some(&mut session), &file, 1) }, capi::RcoptStatus::Ok);
    assert_eq!(capi::rcopt_optimize(Some(&mut session)), capi::RcoptStatus::Ok);
    assert!(!capi::rcopt_llvm_ir(Some(&mut session), Some(&mut length)).is_null());
    capi::rcopt_free(Some(session));
    length
}

/// From a file to LLVM IR that goes nowhere, in a process of its own.
fn compile_through_the_command(path: &Path) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rcopt"));
    assert!(command.args(["emit", "--jobs", "1"]).arg(path).stdout(Stdio::null()).status().unwrap().success());
}

/// Throughput is in instructions of the input, on one thread.
fn stages(criterion: &mut Criterion) {
    let (workers, pipeline) = (Workers::default(), Pipeline::default());
    for (name, source) in inputs() {
        let before = load(&source);
        let after = optimized(before.clone(), &pipeline);
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(before.size() as u64)).sample_size(20);
        group.bench_function("load", |timer| timer.iter_with_large_drop(|| load(&source)));
        group.bench_function("verify", |timer| timer.iter(|| verify::verify(&before, &workers)));
        group.bench_function("optimize", |timer| {
            timer.iter_batched(|| before.clone(), |module| optimized(module, &pipeline), BatchSize::LargeInput);
        });
        group.bench_function("print", |timer| timer.iter(|| text::print(&after, &workers)));
        group.bench_function("emit", |timer| timer.iter(|| emit(&after)));
        group.bench_function("all-from-rust", |timer| timer.iter(|| emit(&optimized(load(&source), &pipeline))));
        group.bench_function("all-from-c", |timer| timer.iter(|| compile_through_c(&source)));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &source).unwrap();
        group.bench_function("all-from-the-command", |timer| timer.iter(|| compile_through_the_command(file.path())));
    }
}

/// Throughput is in instructions executed.
fn interpreter(criterion: &mut Criterion) {
    let module = load(SMALL);
    let run = || interp::run(&module, &[20_000], &mut std::io::sink(), &interp::Options::default());
    let outcome = run();
    assert!(outcome.result.is_ok());
    let mut group = criterion.benchmark_group("rbtree");
    group.throughput(Throughput::Elements(outcome.steps)).sample_size(20);
    group.bench_function("interpret", |timer| timer.iter(run));
}

fn set_up(criterion: &mut Criterion) {
    criterion.bench_function("default-pipeline", |timer| timer.iter(Pipeline::default));
}

criterion_group!(benches, stages, interpreter, set_up);
criterion_main!(benches);
