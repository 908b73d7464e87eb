//! The properties of a module that the runtime's templates depend on, and the expansion of a template under them.

use super::constants::write_constant;
use super::{macos, measure_name};
use crate::llvm::plan::Plan;
use crate::llvm::{Allocator, Target};
use std::fmt::Write;

bitflags::bitflags! {
    /// The conditions that depend on the module and its options rather than on the target.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Conditions: u16 {
        const COUNTS = 1 << 0;
        const PROFILE = 1 << 1;
        /// Either `COUNTS` or `PROFILE` holds.
        const COUNTERS = 1 << 2;
        const THREADS = 1 << 3;
        const SHARED_TYPES = 1 << 4;
        const ERRNO = 1 << 5;
        const EXECUTABLE = 1 << 6;
        const POOL = 1 << 7;
        /// The module has a cycle collector.
        const CYCLES = 1 << 8;
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Configuration {
    /// One of [`Target::ALL`].
    pub target: Target,
    pub conditions: Conditions,
    /// The keywords that define a thread-local variable.
    pub thread_local_storage: &'static str,
    /// See [`SlidingArrays`](crate::llvm::sliding_arrays::SlidingArrays).
    pub header_alignment: &'static str,
}

impl Configuration {
    pub fn new(plan: &Plan) -> Configuration {
        let mut conditions = Conditions::empty();
        conditions.set(Conditions::COUNTS, plan.options.counts);
        conditions.set(Conditions::PROFILE, plan.options.profile);
        conditions.set(Conditions::COUNTERS, plan.has_counters());
        conditions.set(Conditions::THREADS, plan.has_threads);
        conditions.set(Conditions::SHARED_TYPES, plan.has_shared_types());
        conditions.set(Conditions::ERRNO, plan.preserves_errno);
        conditions.set(Conditions::EXECUTABLE, plan.is_executable);
        conditions.set(Conditions::POOL, plan.options.allocator == Allocator::Pool);
        conditions.set(Conditions::CYCLES, plan.has_collector());
        Configuration {
            target: plan.options.target,
            conditions,
            thread_local_storage: plan.get_thread_local_storage(),
            header_alignment: plan.sliding_arrays.header_alignment,
        }
    }

    /// Returns whether `condition`, a name with an optional `!`, holds. Returns `None` if the name is unknown.
    pub fn evaluate_condition(&self, condition: &str) -> Option<bool> {
        let negated_name = condition.strip_prefix('!');
        let value = match negated_name.unwrap_or(condition) {
            "counts" => self.conditions.contains(Conditions::COUNTS),
            "profile" => self.conditions.contains(Conditions::PROFILE),
            "counters" => self.conditions.contains(Conditions::COUNTERS),
            "threads" => self.conditions.contains(Conditions::THREADS),
            "shared_types" => self.conditions.contains(Conditions::SHARED_TYPES),
            "errno" => self.conditions.contains(Conditions::ERRNO),
            "executable" => self.conditions.contains(Conditions::EXECUTABLE),
            "leak_check" => {
                self.conditions.contains(Conditions::COUNTERS) || !self.conditions.contains(Conditions::POOL)
            }
            "pool" => self.conditions.contains(Conditions::POOL),
            "cycles" => self.conditions.contains(Conditions::CYCLES),
            "linux" => self.target.is_linux(),
            "macos" => self.target.is_macos(),
            "posix" => self.target.is_posix(),
            "x86_64" => self.target == Target::X86_64,
            "amdgcn" => self.target == Target::Amdgcn,
            "ptr64" => self.target.pointer_bytes() == 8,
            _ => return None,
        };
        Some(value != negated_name.is_some())
    }

    /// Returns `line` without its comment, or `None` if it has no code or one of its conditions does not hold.
    pub fn select_code<'a>(&self, line: &'a str) -> Option<&'a str> {
        let (code, comment) = line.split_once(';').unwrap_or((line, ""));
        let code = code.trim_end();
        if code.is_empty() {
            return None;
        }
        if let Some(conditions) = comment.strip_prefix(" if ")
            && !conditions.split(", ").all(|condition| self.evaluate_condition(condition) == Some(true))
        {
            return None;
        }
        Some(code)
    }

    /// Returns the code of each line of `template` whose conditions hold.
    pub fn select_lines<'a>(&self, template: &'a str) -> impl Iterator<Item = &'a str> {
        template.lines().filter_map(|line| self.select_code(line))
    }

    /// Returns the selected lines of `template`, with each `$name` replaced. An unknown name is left as it is.
    pub fn expand_template(&self, template: &str) -> String {
        let mut text = String::with_capacity(template.len());
        for mut code in self.select_lines(template) {
            while let Some((before, after)) = code.split_once('$') {
                text.push_str(before);
                let name;
                (name, code) = after.split_at(measure_name(after));
                if self.write_value(&mut text, name).is_none() {
                    _ = write!(text, "${name}");
                }
            }
            text.push_str(code);
            text.push('\n');
        }
        text
    }

    /// Appends the value of `$name` to `text`. Returns `None`, and appends nothing, if `name` is unknown.
    fn write_value(&self, text: &mut String, name: &str) -> Option<()> {
        let target = self.target;
        match name {
            "size_t" => _ = write!(text, "i{}", 8 * target.pointer_bytes()),
            "pointer_size" => _ = write!(text, "{}", target.pointer_bytes()),
            "preserve_most" => text.push_str(if target.is_posix() { "preserve_mostcc" } else { "ccc" }),
            "pthread_key_t" => text.push_str(if target.is_macos() { "i64" } else { "i32" }),
            "thread_local" => text.push_str(self.thread_local_storage),
            "header_alignment" => text.push_str(self.header_alignment),
            "atexit_ptr" => _ = write!(text, "ptr addrspace({})", target.get_atexit_address_space()),
            "common_attributes" => self.write_common_attributes(text),
            _ if let Some(value) = macos::find_constant(name, target.is_macos()) => text.push_str(value),
            _ => return write_constant(text, name),
        }
        Some(())
    }

    /// Appends the attributes that every function has to `text`.
    fn write_common_attributes(&self, text: &mut String) {
        text.push_str("nounwind");
        if self.target.is_linux() {
            text.push_str(" uwtable \"probe-stack\"=\"inline-asm\"");
        }
        match self.target {
            Target::X86_64 => text.push_str(" \"tune-cpu\"=\"generic\""),
            // Apple's ABI requires frame records, and its compact unwind tables describe only synchronous unwinding.
            Target::Aarch64Macos => {
                text.push_str(" uwtable(sync) \"frame-pointer\"=\"non-leaf\" \"probe-stack\"=\"inline-asm\"")
            }
            Target::Wasm32 => text.push_str(" \"target-features\"=\"+tail-call\""),
            _ => {}
        }
        if !self.conditions.contains(Conditions::POOL) {
            text.push_str(" sanitize_address sanitize_thread");
        }
    }
}
