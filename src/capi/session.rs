//! What stands behind the C functions, in safe Rust.

use super::RcoptFile;
use crate::ir::{Diagnostic, Module, Sources, Workers};
use crate::opt::{Pipeline, Plan, Registry};
use crate::{explain, llvm, text};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// How a call went. For all but `RCOPT_STATUS_OK`, `rcopt_error` says more.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RcoptStatus {
    Ok = 0,
    /// The module does not parse, verify or suit the target.
    BadInput = 1,
    /// An argument or option is wrong, or a step was missed. Nothing has changed.
    BadUsage = 2,
    /// A fault in rcopt. The session's module is gone, but the session can load another.
    Internal = 3,
}

/// Options, at most one module, and the last text and error. One thread may use it at a time.
#[derive(Default)]
pub struct RcoptSession {
    plan: Plan,
    lowering: llvm::Options,
    unit_size: Option<usize>,
    workers: Workers,
    verify_each: bool,
    remarks: bool,
    json: bool,
    module: Option<Module>,
    /// Whether the module was optimized with remarks on.
    has_remarks: bool,
    /// The text last returned to C, with its closing NUL.
    text: String,
    /// The units last returned to C, with a closing NUL on each name and text, and the array that points to them.
    units: Vec<llvm::Unit>,
    unit_files: Vec<RcoptFile>,
    /// Why the last call failed, with its closing NUL; empty if it did not.
    error: String,
}

#[derive(Debug)]
pub(super) struct Error {
    status: RcoptStatus,
    message: String,
}

pub(super) type Result<T = ()> = std::result::Result<T, Error>;

pub(super) fn usage(message: impl Display) -> Error {
    Error { status: RcoptStatus::BadUsage, message: format!("error: {message}\n") }
}

fn parse<T: std::str::FromStr>(name: &str, value: &str, expected: &str) -> Result<T> {
    value.parse().map_err(|_| usage(format_args!("`{name}` takes {expected}, not `{value}`")))
}

impl RcoptSession {
    /// Runs one call from C, keeping its error and stopping any panic.
    pub(super) fn guarded(&mut self, call: impl FnOnce(&mut RcoptSession) -> Result) -> RcoptStatus {
        let result = catch_unwind(AssertUnwindSafe(|| call(self))).unwrap_or_else(|panic| {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            let message = format!("error: a fault in rcopt: {}\n", cause.unwrap_or("unknown"));
            Err(Error { status: RcoptStatus::Internal, message })
        });
        let Error { status, message } =
            result.err().unwrap_or(Error { status: RcoptStatus::Ok, message: String::new() });
        if status == RcoptStatus::Internal {
            // It may have been left half changed.
            self.module = None;
        }
        self.error = if message.is_empty() { message } else { message.replace('\0', "\\0") + "\0" };
        status
    }

    /// Why the last call failed, with a closing NUL.
    pub(super) fn error(&self) -> &str {
        if self.error.is_empty() { "\0" } else { &self.error }
    }

    /// Keeps text for C to read, and returns it with a closing NUL.
    pub(super) fn hold(&mut self, text: String) -> &str {
        self.text = text + "\0";
        &self.text
    }

    pub(super) fn set(&mut self, name: &str, value: &str) -> Result {
        let flag = || parse(name, value, "`true` or `false`");
        match name {
            "passes" => self.set_plan(value.parse().map_err(usage)?)?,
            "verify-each" => self.verify_each = flag()?,
            "remarks" => self.remarks = flag()?,
            "jobs" => self.workers = Workers::new(parse::<std::num::NonZero<_>>(name, value, "a number from 1")?.get()),
            "format" if matches!(value, "text" | "json") => self.json = value == "json",
            "format" => return Err(usage(format_args!("`format` takes `text` or `json`, not `{value}`"))),
            "allocator" => self.lowering.allocator = value.parse().map_err(usage)?,
            "target" => self.lowering.target = value.parse().map_err(usage)?,
            "counts" => self.lowering.counts = flag()?,
            "profile" => self.lowering.profile = flag()?,
            "debug-info" => self.lowering.debug_info = flag()?,
            "dev" => self.lowering.dev = flag()?,
            "unit-size" => self.unit_size = Some(parse(name, value, "a whole number")?),
            _ => {
                let known = "passes, PASS.OPTION, verify-each, remarks, jobs, format, allocator, target, counts, profile, \
                     debug-info, dev, unit-size";
                let unknown = || usage(format_args!("there is no option `{name}`; choose from {known}"));
                let (pass, option) = name.split_once('.').ok_or_else(unknown)?;
                let mut plan = self.plan.clone();
                plan.set(pass, option, value).map_err(usage)?;
                self.set_plan(plan)?;
            }
        }
        Ok(())
    }

    fn set_plan(&mut self, plan: Plan) -> Result {
        Pipeline::new(&Registry::default(), &plan).map_err(usage)?;
        self.plan = plan;
        Ok(())
    }

    pub(super) fn load(&mut self, files: &[(&str, &[u8])]) -> Result {
        (self.module, self.has_remarks) = (None, false);
        let loaded = text::load(files, &self.workers);
        self.module = Some(loaded.map_err(|errors| self.bad_input(&errors.sources, &errors.diagnostics))?);
        Ok(())
    }

    pub(super) fn optimize(&mut self) -> Result {
        let pipeline = Pipeline::new(&Registry::default(), &self.plan).map_err(usage)?;
        let remarks = self.remarks || self.lowering.wants_remarks();
        let pipeline = pipeline.verify_each(self.verify_each).remarks(remarks);
        let result = pipeline.run(self.module.as_mut().ok_or_else(no_module)?, &self.workers);
        self.has_remarks = remarks;
        result.map(drop).map_err(|error| Error { status: RcoptStatus::Internal, message: error.to_string() })
    }

    pub(super) fn ir(&self) -> Result<String> {
        Ok(text::print(self.module()?, &self.workers))
    }

    pub(super) fn llvm_ir(&self) -> Result<String> {
        self.lowered(|module| llvm::emit(module, &self.create_module_options(module), &self.workers))
    }

    /// Splits the module into units, keeps them for C to read, and returns the array that describes them.
    pub(super) fn emit_units(&mut self) -> Result<&[RcoptFile]> {
        let max_size = self.unit_size.unwrap_or(llvm::Unit::DEFAULT_MAX_SIZE);
        self.units = self
            .lowered(|module| llvm::emit_units(module, &self.create_module_options(module), max_size, &self.workers))?;
        self.unit_files.clear();
        for llvm::Unit { name, text } in &mut self.units {
            let length = text.len();
            name.push('\0');
            text.push('\0');
            self.unit_files.push(RcoptFile { name: name.as_ptr().cast(), text: text.as_ptr().cast(), length });
        }
        Ok(&self.unit_files)
    }

    pub(super) fn format_flags(&self, list_flags: fn(&llvm::Options) -> Vec<String>) -> String {
        list_flags(&self.lowering).join(" ")
    }

    /// Returns the options of the lowering, with the reasons that a profile of `module` prints.
    fn create_module_options(&self, module: &Module) -> llvm::Options {
        let mut options = self.lowering.clone();
        if options.profile {
            options.reasons = explain::collect_profile_reasons(module);
        }
        options
    }

    pub(super) fn c_header(&self) -> Result<String> {
        self.lowered(llvm::c_header)
    }

    pub(super) fn remarks(&self) -> Result<String> {
        let (module, all) = (self.module()?, explain::Selection::default());
        if !self.has_remarks {
            return Err(usage("there are no remarks; set `remarks` to `true`, and then call rcopt_optimize"));
        }
        Ok(if self.json { explain::json(module, &all) } else { explain::text(module, &all, false) })
    }

    fn lowered<T>(&self, lower: impl FnOnce(&Module) -> std::result::Result<T, Diagnostic>) -> Result<T> {
        let module = self.module()?;
        lower(module).map_err(|error| self.bad_input(&module.decls.sources, &[error]))
    }

    fn module(&self) -> Result<&Module> {
        self.module.as_ref().ok_or_else(no_module)
    }

    fn bad_input(&self, sources: &Sources, diagnostics: &[Diagnostic]) -> Error {
        let message = if self.json {
            text::diagnostics_json(sources, diagnostics).to_string()
        } else {
            text::render(sources, diagnostics, false)
        };
        Error { status: RcoptStatus::BadInput, message }
    }
}

fn no_module() -> Error {
    usage("the session has no module; call rcopt_load first")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_has_its_reasons() -> Result {
        let mut session = RcoptSession::default();
        session.set("profile", "true")?;
        session.load(&[("a.rcir", b"export auto fn @same(%s: &[i8]) -> [i8] { ret %s }")])?;
        session.optimize()?;
        assert!(session.llvm_ir()?.contains("only borrowed from the caller"));
        Ok(())
    }

    #[test]
    fn a_panic_becomes_an_error_and_discards_the_module() {
        let mut session = RcoptSession::default();
        assert_eq!(session.guarded(|session| session.load(&[("empty.rcir", b"")])), RcoptStatus::Ok);
        assert_eq!(session.guarded(|_| panic!("boom")), RcoptStatus::Internal);
        assert_eq!(session.error(), "error: a fault in rcopt: boom\n\0");
        assert_eq!(session.guarded(RcoptSession::optimize), RcoptStatus::BadUsage);
    }
}
