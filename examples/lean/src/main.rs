//! `rcopt-lean`: compiles Lean 4 programs through rcopt. It has no ownership logic of its own.
//!
//! | step | files |
//! | --- | --- |
//! | Have Lean compile the program, and save the LCNF that `main` reaches | `lean`, `project`, `dump`, `Dump.lean` |
//! | Read that | `region`, `decode`, `program` |
//! | Resolve the externs, and move closed terms out of functions | `rewrite`, `primitive`, `runtime` |
//! | Give every value a monomorphic type | `inference` |
//! | Build the module | `emit` |

mod decode;
mod dump;
mod emit;
mod inference;
mod lean;
mod primitive;
mod program;
mod project;
mod region;
mod rewrite;
mod runtime;

use dump::{Dumper, RuntimeModules};
use inference::Typing;
use lean::Lean;
use program::Program;
use project::CompiledProgram;
use rcopt::cli::{Compilation, Failure, FrontEnd, Temporaries};
use rcopt::ir::Workers;
use runtime::Runtime;
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread::{self, ScopedJoinHandle};

/// The translation recurses on the nesting of code and of types, as Lean did to compile them.
const STACK_BYTES: usize = 1 << 30;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(clap::Args)]
struct LeanFrontEnd {
    /// The executable of the Lake project [default: its only or default one]
    #[arg(long, value_name = "NAME")]
    exe: Option<String>,
}

impl FrontEnd for LeanFrontEnd {
    const NAME: &str = "rcopt-lean";
    const ABOUT: &str = "Compiles Lean 4 programs through rcopt";
    const FILES_HELP: &str = "A .lean file or the directory of a Lake project; for `build`, also C files to link";

    fn compile(&self, files: &[PathBuf], workers: &Workers, temporaries: &Temporaries) -> Result<Compilation, Failure> {
        let [path] = files else {
            return Err(Failure::usage("give one .lean file, or the directory of a Lake project"));
        };
        thread::scope(|scope| {
            let builder = thread::Builder::new().stack_size(STACK_BYTES);
            let thread = builder.spawn_scoped(scope, || {
                let runtime = Runtime::new();
                let (program, compiled) = self.load_program(path, &runtime, temporaries)?;
                translate_program(program, &compiled, &runtime, workers)
            });
            join_thread(thread.map_err(|error| Failure::new(format_args!("cannot start a thread: {error}")))?)
        })
    }
}

impl LeanFrontEnd {
    /// Returns the code that the program at `path` reaches, with its externs resolved.
    fn load_program(
        &self,
        path: &Path,
        runtime: &Runtime,
        temporaries: &Temporaries,
    ) -> Result<(Program, CompiledProgram), Failure> {
        let lean = Lean::find(&project::get_directory(path)?)?;
        let scratch = temporaries.create_directory()?;
        let mut dumper = Dumper::start(&lean, scratch.path())?;
        let mut runtime_modules = RuntimeModules::new(&lean, scratch.path(), temporaries);
        let mut modules = Vec::from(runtime::BASE_MODULES);
        let compiled = thread::scope(|scope| {
            let thread = scope.spawn(|| runtime_modules.compile_modules(&modules));
            let compiled = CompiledProgram::compile(&lean, path, self.exe.as_deref(), scratch.path())?;
            join_thread(thread).map(|()| compiled)
        })?;
        loop {
            let search_path = [std::slice::from_ref(&runtime_modules.directory), &compiled.search_path].concat();
            // A later module's export replaces an earlier one's.
            let qualified = modules.iter().map(|module| format!("{}.{module}", runtime::MODULE_ROOT));
            let imports: Vec<String> = [compiled.root_module.clone()].into_iter().chain(qualified).collect();
            let (mut program, exports) = decode::decode_program(&dumper.dump_modules(&search_path, &imports)?)?;
            let old_count = modules.len();
            for module in rewrite::list_required_modules(&program, runtime) {
                if !modules.contains(&module) {
                    modules.push(module);
                }
            }
            if modules.len() == old_count {
                rewrite::resolve_externs(&mut program, &exports, runtime)?;
                return Ok((program, compiled));
            }
            runtime_modules.compile_modules(&modules)?;
        }
    }
}

fn translate_program(
    mut program: Program,
    compiled: &CompiledProgram,
    runtime: &Runtime,
    workers: &Workers,
) -> Result<Compilation, Failure> {
    rewrite::rewrite_array_maps(&mut program);
    rewrite::extract_closed_terms(&mut program);
    let (mut module, runtime_types, c_sources) = runtime.load(&program, workers)?;
    let typing = Typing::infer(&program, &module, runtime_types)?;
    let mut source_files = FxHashMap::default();
    for function in program.functions.values() {
        source_files.entry(&*function.module).or_insert_with(|| compiled.locate_source(&function.module));
    }
    emit::emit_program(&mut module, &typing, runtime_types, &source_files)?;
    let mut compilation = Compilation::new(module.finish(workers)?);
    compilation.c_sources = c_sources;
    compilation.link_arguments = runtime::LINK_ARGUMENTS.map(String::from).into();
    Ok(compilation)
}

/// Returns the result of `thread`, or continues its panic.
fn join_thread<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn main() -> ExitCode {
    rcopt::cli::run_front_end::<LeanFrontEnd>()
}
