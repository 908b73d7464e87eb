//! Runs `Dump.lean`, and compiles the runtime's Lean modules for it.

use crate::lean::{Lean, capture_output};
use crate::region::Region;
use crate::runtime::{self, MODULE_ROOT};
use rcopt::cli::{Failure, Temporaries, find_cache_directory};
use siphasher::sip128::SipHasher13;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

const DUMP_SOURCE: &str = include_str!("../Dump.lean");
/// The subdirectory of the scratch directory for the compiled modules, if the cache cannot hold them.
const UNCACHED_DIRECTORY: &str = "runtime";

/// A running `Dump.lean`.
pub struct Dumper {
    child: Child,
    output: PathBuf,
}

/// A directory with the compiled modules of the runtime.
pub struct RuntimeModules<'a> {
    lean: &'a Lean,
    /// It is in the cache or in `scratch_directory`. Lean finds all the modules of one root in one directory.
    pub directory: PathBuf,
    scratch_directory: &'a Path,
    temporaries: &'a Temporaries,
}

fn write_file(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Failure> {
    fs::write(path, contents).map_err(|error| Failure::unwritable(path, &error))
}

impl Dumper {
    /// Starts the process, which elaborates itself while the caller goes on.
    pub fn start(lean: &Lean, scratch_directory: &Path) -> Result<Dumper, Failure> {
        let source = scratch_directory.join("Dump.lean");
        write_file(&source, DUMP_SOURCE)?;
        let mut command = lean.create_command("lean");
        let child = command
            .arg("--run")
            .arg(source)
            .env_remove("LEAN_PATH")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let child = child.map_err(|error| Failure::new(format_args!("cannot run `lean`: {error}")))?;
        Ok(Dumper { child, output: scratch_directory.join("program.region") })
    }

    /// Returns the code that `main` reaches in `modules`, which are found in the directories of `search_path`.
    pub fn dump_modules(&mut self, search_path: &[PathBuf], modules: &[String]) -> Result<Region, Failure> {
        let search_path = std::env::join_paths(search_path).map_err(Failure::new)?;
        let request = format!("{}\n{}\n{}\n", search_path.display(), modules.join("\t"), self.output.display());
        let mut reply = String::new();
        if let (Some(stdin), Some(stdout)) = (&mut self.child.stdin, &mut self.child.stdout) {
            // If the process has ended, its output says why.
            _ = stdin.write_all(request.as_bytes());
            _ = BufReader::new(stdout).read_line(&mut reply);
        }
        if reply != "done\n" {
            return Err(Failure::new(format_args!("Lean could not load the compiled program\n{reply}")));
        }
        let bytes = fs::read(&self.output).map_err(|error| Failure::unreadable(self.output.display(), &error))?;
        Region::new(bytes).ok_or_else(|| Failure::new("this build of Lean is not supported; use a 64-bit one with GMP"))
    }
}

impl Drop for Dumper {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl<'a> RuntimeModules<'a> {
    /// Uses a directory in the cache that is named after `lean` and the sources, or else one in `scratch_directory`.
    pub fn new(lean: &'a Lean, scratch_directory: &'a Path, temporaries: &'a Temporaries) -> RuntimeModules<'a> {
        let sources = runtime::iter_files("lean").flat_map(|(name, text)| [name, text]);
        let key = SipHasher13::new().hash(sources.chain([lean.description.as_str()]).collect::<String>().as_bytes());
        let cached = find_cache_directory().map(|cache| cache.join(format!("lean/{:032x}", key.as_u128())));
        let directory = cached.unwrap_or_else(|| scratch_directory.join(UNCACHED_DIRECTORY));
        RuntimeModules { lean, directory, scratch_directory, temporaries }
    }

    fn get_output_path(&self, module: &str) -> PathBuf {
        self.directory.join(MODULE_ROOT).join(module).with_extension("olean")
    }

    /// Creates the directory of the compiled modules, and checks that it can be written.
    fn prepare_directory(&self) -> Result<(), Failure> {
        let directory = self.directory.join(MODULE_ROOT);
        let probe = fs::create_dir_all(&directory).and_then(|()| self.temporaries.create_directory_in(&directory));
        probe.map(drop).map_err(|error| Failure::unwritable(&directory, &error))
    }

    /// Compiles `modules` and those that they import, in parallel where they are independent. If `directory` lacks one
    /// and cannot be written, it is replaced by one in `scratch_directory`.
    pub fn compile_modules(&mut self, modules: &[&'static str]) -> Result<(), Failure> {
        let mut pending: Vec<&str> = modules.to_vec();
        for index in 0.. {
            let Some(module) = pending.get(index) else { break };
            let imports = runtime::list_imports(module);
            pending.extend(imports.into_iter().filter(|import| !pending.contains(import)).collect::<Vec<_>>());
        }
        if pending.iter().any(|module| !self.get_output_path(module).exists()) && self.prepare_directory().is_err() {
            self.directory = self.scratch_directory.join(UNCACHED_DIRECTORY);
            self.prepare_directory()?;
        }
        pending.retain(|module| !self.get_output_path(module).exists());
        while !pending.is_empty() {
            let is_ready = |module: &&str| runtime::list_imports(module).iter().all(|it| !pending.contains(it));
            let (ready, waiting): (Vec<&str>, _) = pending.iter().copied().partition(is_ready);
            std::thread::scope(|scope| {
                let compiler = &*self;
                let spawn = |module| scope.spawn(move || compiler.compile_module(module));
                let threads: Vec<_> = ready.into_iter().map(spawn).collect();
                threads.into_iter().try_for_each(crate::join_thread)
            })?;
            pending = waiting;
        }
        Ok(())
    }

    /// Lean writes its output under another name and then renames it, so concurrent builds need no lock.
    fn compile_module(&self, module: &str) -> Result<(), Failure> {
        let directory = self.scratch_directory.join("sources");
        let source = directory.join(MODULE_ROOT).join(module).with_extension("lean");
        fs::create_dir_all(directory.join(MODULE_ROOT)).map_err(|error| Failure::unwritable(&directory, &error))?;
        write_file(&source, runtime::find_file(module, "lean").unwrap_or_default())?;
        let (mut command, output) = (self.lean.create_command("lean"), self.get_output_path(module));
        command.env("LEAN_PATH", &self.directory).arg("--root").arg(directory).arg("-o").arg(output).arg(source);
        capture_output(&mut command).map(drop)
    }
}
