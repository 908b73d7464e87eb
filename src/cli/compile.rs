//! Compiles codegen units to object files, in parallel and through the cache.

use super::cache::{Cache, CacheKey};
use super::{Failure, Temporaries, clang};
use crate::ir::Workers;
use crate::llvm::Unit;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use std::cmp::Reverse;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// A build that ends sooner than this shows no progress.
const PROGRESS_DELAY: Duration = Duration::from_secs(1);
const IR_LANGUAGE: &str = "ir";

/// A text that compiles to one object file: a codegen unit, or a C file of a front end's runtime.
pub struct Source<'a> {
    name: String,
    text: &'a str,
    /// Its name for clang's `-x`.
    language: &'static str,
}

impl<'a> From<&'a Unit> for Source<'a> {
    fn from(unit: &'a Unit) -> Source<'a> {
        Source { name: unit.name.clone(), text: &unit.text, language: IR_LANGUAGE }
    }
}

impl<'a> Source<'a> {
    /// `index` distinguishes the C file `text` from the other C files.
    pub fn from_c(index: usize, text: &'a str) -> Source<'a> {
        Source { name: format!("{index}.c"), text, language: "c" }
    }
}

/// A clang, and the flags with which it compiles each unit.
pub struct UnitCompiler<'a> {
    temporaries: &'a Temporaries,
    clang: &'a Path,
    flags: Vec<OsString>,
    cache: Option<Cache>,
}

impl<'a> UnitCompiler<'a> {
    pub fn new(temporaries: &'a Temporaries, clang: &'a Path, flags: Vec<OsString>) -> UnitCompiler<'a> {
        UnitCompiler { temporaries, clang, flags, cache: None }
    }

    /// Returns all the arguments that compile `language` from standard input, except `-o` and its path.
    fn list_arguments(&self, language: &str) -> Vec<OsString> {
        [&self.flags[..], &["-c", "-x", language, "-"].map(Into::into)].concat()
    }

    /// Enables the cache in `cache_directory`, unless clang cannot be identified. `directory` is for temporary files.
    pub fn enable_cache(&mut self, cache_directory: PathBuf, directory: &Path) {
        let identity = clang::identify_compilation(self.clang, &self.list_arguments(IR_LANGUAGE), directory);
        self.cache = identity.map(|identity| Cache::open(cache_directory, identity));
    }

    /// Writes an object file for each of `units` to `directory`, with up to `job_count` clangs at once, and returns
    /// their paths in the order of `units`.
    pub fn compile_units(&self, units: &[Source], directory: &Path, job_count: usize) -> Result<Vec<PathBuf>, Failure> {
        let get_object_path = |unit: &Source| directory.join(format!("{}.o", unit.name));
        // With the largest first, the jobs end at about the same time.
        let mut queue: Vec<&Source> = units.iter().collect();
        queue.sort_by_key(|unit| Reverse(unit.text.len()));
        let next_index = AtomicUsize::new(0);
        let progress = create_progress_bar(units.len());
        let job_count = job_count.min(units.len());
        let results = Workers::new(job_count).map(0..job_count, |_| {
            while let Some(unit) = queue.get(next_index.fetch_add(1, Ordering::Relaxed)) {
                if let Err(failure) = self.compile_unit(unit, &get_object_path(unit)) {
                    next_index.store(queue.len(), Ordering::Relaxed);
                    return Err(failure);
                }
                if progress.is_hidden() && progress.elapsed() >= PROGRESS_DELAY {
                    // This target draws only on a terminal.
                    progress.set_draw_target(ProgressDrawTarget::stderr());
                }
                progress.inc(1);
            }
            Ok(())
        });
        results.into_iter().collect::<Result<(), Failure>>()?;
        Ok(units.iter().map(get_object_path).collect())
    }

    /// Returns the key of `unit`, which for C covers its headers. Returns `None` if the preprocessor fails.
    fn compute_key(&self, cache: &Cache, unit: &Source) -> Option<CacheKey> {
        if unit.language == IR_LANGUAGE {
            return Some(cache.compute_key(unit.text.as_bytes()));
        }
        let mut input = clang::preprocess(self.clang, &self.flags, unit.text)?;
        // The columns in debug information depend on the text as it is written.
        input.extend(unit.text.as_bytes());
        Some(cache.compute_key(&input))
    }

    fn compile_unit(&self, unit: &Source, object_path: &Path) -> Result<(), Failure> {
        let entry = self.cache.as_ref().and_then(|cache| Some((cache, self.compute_key(cache, unit)?)));
        if let Some(object) = entry.and_then(|(cache, key)| cache.load(key)) {
            return std::fs::write(object_path, object).map_err(|error| Failure::unwritable(object_path, &error));
        }
        let arguments = [self.list_arguments(unit.language), vec!["-o".into(), object_path.into()]].concat();
        clang::run(self.temporaries, self.clang, &arguments, unit.text)?;
        if let Some((cache, key)) = entry {
            _ = cache.store(key, object_path);
        }
        Ok(())
    }
}

/// Returns a hidden progress bar, which clears itself when it is dropped.
fn create_progress_bar(unit_count: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("compiling {wide_bar} {pos}/{len} units, {elapsed}");
    ProgressBar::with_draw_target(Some(unit_count as u64), ProgressDrawTarget::hidden())
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn a_c_source_is_compiled_again_when_its_header_changes() {
        let (temporaries, clang) = (Temporaries::new(), clang::choose(None).unwrap());
        let temporary_directory = temporaries.create_directory().unwrap();
        let directory = temporary_directory.path();
        let mut compiler = UnitCompiler::new(&temporaries, &clang, vec!["-isystem".into(), directory.into()]);
        compiler.enable_cache(directory.join("cache"), directory);
        let source = Source::from_c(0, "#include <value.h>\nint value = VALUE;\n");
        let compile_with_header = |header: &str| {
            fs::write(directory.join("value.h"), header).unwrap();
            let paths = compiler.compile_units(std::slice::from_ref(&source), directory, 1).unwrap();
            fs::read(&paths[0]).unwrap()
        };
        let first_object = compile_with_header("#define VALUE 1\n");
        let cache = compiler.cache.as_ref().unwrap();
        assert_eq!(cache.load(compiler.compute_key(cache, &source).unwrap()).as_ref(), Some(&first_object));
        assert_ne!(compile_with_header("#define VALUE 2\n"), first_object);
    }
}
