//! The targets that code can be generated for.

use crate::ir::{Diagnostic, Pos};
use std::fmt;
use std::str::FromStr;

/// The maximum length of a triple, which is stored inline so that [`Target`] is `Copy`.
const MAX_TRIPLE_BYTES: usize = 64;

/// An architecture and its C library: one of the constants, or a compatible LLVM triple that [`FromStr`] has parsed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Target {
    architecture: Architecture,
    /// ASCII, padded with zeros.
    triple: [u8; MAX_TRIPLE_BYTES],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Architecture {
    X86_64,
    Aarch64,
    Aarch64Macos,
    Wasm32,
    Spir64,
    Amdgcn,
}

impl Default for Target {
    /// [`Target::host`], or [`Target::X86_64`] if the host is not supported. [`clang_flags`](super::clang_flags) then
    /// names the triple, so that clang cannot compile the module for the host by mistake.
    fn default() -> Target {
        Target::host().unwrap_or(Target::X86_64)
    }
}

#[expect(non_upper_case_globals, reason = "the constants are used like the variants of an enum")]
impl Target {
    pub const X86_64: Target = Target::new(Architecture::X86_64, "x86_64-unknown-linux-gnu");
    pub const Aarch64: Target = Target::new(Architecture::Aarch64, "aarch64-unknown-linux-gnu");
    pub const Aarch64Macos: Target = Target::new(Architecture::Aarch64Macos, "aarch64-apple-macosx11.0.0");
    pub const Wasm32: Target = Target::new(Architecture::Wasm32, "wasm32-unknown-wasi");
    /// Needs [`Allocator::Malloc`](super::Allocator::Malloc).
    pub const Spir64: Target = Target::new(Architecture::Spir64, "spir64");
    /// Needs [`Allocator::Malloc`](super::Allocator::Malloc).
    pub const Amdgcn: Target = Target::new(Architecture::Amdgcn, "amdgcn-amd-amdhsa");

    pub const ALL: [Target; 6] =
        [Target::X86_64, Target::Aarch64, Target::Aarch64Macos, Target::Wasm32, Target::Spir64, Target::Amdgcn];

    /// `triple` must be ASCII, and at most [`MAX_TRIPLE_BYTES`] long.
    const fn new(architecture: Architecture, triple: &str) -> Target {
        let mut bytes = [0; MAX_TRIPLE_BYTES];
        bytes.split_at_mut(triple.len()).0.copy_from_slice(triple.as_bytes());
        Target { architecture, triple: bytes }
    }

    /// Returns the target that rcopt itself was built for, or `None` if it cannot generate code for that.
    pub fn host() -> Option<Target> {
        if cfg!(all(target_arch = "aarch64", target_os = "macos")) {
            return Some(Target::Aarch64Macos);
        }
        if !cfg!(all(
            any(target_arch = "x86_64", target_arch = "aarch64"),
            target_pointer_width = "64",
            target_endian = "little",
            target_os = "linux",
            any(target_env = "gnu", target_env = "musl"),
        )) {
            return None;
        }
        let libc = if cfg!(target_env = "musl") { "musl" } else { "gnu" };
        let architecture = if cfg!(target_arch = "aarch64") { "aarch64" } else { "x86_64" };
        parse_triple(&format!("{architecture}-unknown-linux-{libc}"))
    }

    /// Returns the short name of the constant with the same architecture.
    pub fn name(self) -> &'static str {
        match self.architecture {
            Architecture::X86_64 => "x86-64",
            Architecture::Aarch64 => "aarch64",
            Architecture::Aarch64Macos => "aarch64-macos",
            Architecture::Wasm32 => "wasm32-wasi",
            Architecture::Spir64 => "spir64",
            Architecture::Amdgcn => "amdgcn",
        }
    }

    /// Returns the LLVM target triple.
    pub fn triple(&self) -> &str {
        str::from_utf8(&self.triple).unwrap_or_default().trim_end_matches('\0')
    }

    /// Returns the constant with the same architecture. It has the same layouts and calling conventions as `self`.
    pub(super) fn to_constant(self) -> Target {
        Target::ALL.into_iter().find(|constant| constant.architecture == self.architecture).unwrap_or(self)
    }

    pub(super) fn get_data_layout(self) -> &'static str {
        match self.architecture {
            Architecture::X86_64 => "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-f80:128-n8:16:32:64-S128",
            Architecture::Aarch64 => "e-m:e-i8:8:32-i16:16:32-i64:64-i128:128-n32:64-S128",
            Architecture::Aarch64Macos => "e-m:o-i64:64-i128:128-n32:64-S128",
            Architecture::Wasm32 => "e-m:e-p:32:32-p10:8:8-p20:8:8-i64:64-n32:64-S128-ni:1:10:20",
            Architecture::Spir64 => {
                "e-i64:64-v16:16-v24:32-v32:32-v48:64-v96:128-v192:256-v256:256-v512:512-v1024:1024"
            }
            Architecture::Amdgcn => concat!(
                "e-p:64:64-p1:64:64-p2:32:32-p3:32:32-p4:64:64-p5:32:32-p6:32:32-i64:64-v16:16-v24:32-v32:32-v48:64-",
                "v96:128-v192:256-v256:256-v512:512-v1024:1024-v2048:2048-n32:64-S32-A5-G1-ni:7"
            ),
        }
    }

    pub(super) fn pointer_bytes(self) -> u32 {
        if self.architecture == Architecture::Wasm32 { 4 } else { 8 }
    }

    /// Returns whether the target has `mmap`, signals, POSIX threads and LLVM's special calling conventions.
    pub(super) fn is_posix(self) -> bool {
        self.is_linux() || self.is_macos()
    }

    /// Returns whether the target is a GPU, which has no C library.
    pub(super) fn is_accelerator(self) -> bool {
        matches!(self, Target::Spir64 | Target::Amdgcn)
    }

    pub(super) fn is_macos(self) -> bool {
        self.architecture == Architecture::Aarch64Macos
    }

    pub(super) fn is_linux(self) -> bool {
        matches!(self.architecture, Architecture::X86_64 | Architecture::Aarch64)
    }

    /// Returns the address space of the argument that `__cxa_atexit` passes to its callback.
    pub(super) fn get_atexit_address_space(self) -> u32 {
        if self.architecture == Architecture::Spir64 { 4 } else { 0 }
    }

    /// Returns the address space of `alloca`.
    pub(super) fn get_stack_address_space(self) -> u32 {
        if self.architecture == Architecture::Amdgcn { 5 } else { 0 }
    }
}

impl fmt::Display for Target {
    /// Writes the short name of a constant, and otherwise the triple.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == self.to_constant() { self.name() } else { self.triple() })
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Target").field(&self.triple()).finish()
    }
}

impl FromStr for Target {
    type Err = Diagnostic;

    /// Parses a short name, an architecture or a triple. An omitted vendor becomes `unknown`, as it does in clang.
    fn from_str(text: &str) -> Result<Target, Diagnostic> {
        let is_named = |target: &Target| text == target.name() || target.triple().split('-').next() == Some(text);
        Target::ALL.into_iter().find(is_named).or_else(|| parse_triple(text)).ok_or_else(|| {
            let message = format!(
                "unsupported target `{text}`; the targets are {}, and the triples x86_64-VENDOR-linux-LIBC and \
                 aarch64-VENDOR-linux-LIBC, where LIBC is gnu or musl, arm64-apple-macosxVERSION and wasm32-wasip1",
                Target::ALL.map(Target::name).join(", ")
            );
            Diagnostic::new("target", Pos::default(), message)
        })
    }
}

/// Returns the target for `text`, if it is a triple whose ABI and C library the generated code supports.
fn parse_triple(text: &str) -> Option<Target> {
    let mut components: Vec<&str> = text.split('-').collect();
    if let [_, "linux" | "wasi" | "wasip1", ..] = components[..] {
        components.insert(1, "unknown");
    }
    let architecture = match components[..] {
        ["x86_64", _, "linux"] | ["x86_64", _, "linux", "gnu" | "musl"] => Architecture::X86_64,
        ["aarch64", _, "linux"] | ["aarch64", _, "linux", "gnu" | "musl"] => Architecture::Aarch64,
        ["aarch64" | "arm64", "apple", system] if is_macos_name(system) => Architecture::Aarch64Macos,
        ["wasm32", _, "wasi" | "wasip1"] => Architecture::Wasm32,
        ["spir64", "unknown"] | ["spir64", "unknown", "unknown"] => Architecture::Spir64,
        ["amdgcn", _, "amdhsa"] => Architecture::Amdgcn,
        _ => return None,
    };
    let is_vendor_valid = components[1].bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let triple = components.join("-");
    (is_vendor_valid && triple.len() <= MAX_TRIPLE_BYTES).then(|| Target::new(architecture, &triple))
}

/// Returns whether `system`, the third component of a triple, names macOS, with or without a version.
fn is_macos_name(system: &str) -> bool {
    matches!(system.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'), "macos" | "macosx" | "darwin")
}
