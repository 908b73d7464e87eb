//! The C API: text and options in; IR, LLVM IR, remarks and diagnostics out. `rcopt.h` is generated from it.
//!
//! This file only turns C's pointers into references, and is the library's only `unsafe` code.

#![allow(unsafe_code, reason = "C passes raw pointers")]

mod session;

pub use session::{RcoptSession, RcoptStatus};

use session::{Result, usage};
use std::ffi::{CStr, c_char};

/// A named text: an `.rcir` file, or a codegen unit.
#[repr(C)]
pub struct RcoptFile {
    /// What diagnostics call it.
    pub name: *const c_char,
    /// Its bytes, which need no closing NUL.
    pub text: *const c_char,
    pub length: usize,
}

/// The version of the library, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn rcopt_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// A session with the default options and no module. Sessions share nothing.
#[unsafe(no_mangle)]
pub extern "C" fn rcopt_new() -> Box<RcoptSession> {
    Box::default()
}

/// Frees a session, and all text that it has returned. Null is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn rcopt_free(session: Option<Box<RcoptSession>>) {
    drop(session);
}

/// Why the last call on a session failed, or "" if it did not. It lasts until the next call that can fail.
#[unsafe(no_mangle)]
pub extern "C" fn rcopt_error(session: Option<&RcoptSession>) -> *const c_char {
    session.map_or("error: the session is null\n\0", RcoptSession::error).as_ptr().cast()
}

/// Sets an option for all later calls.
///
/// | name | value |
/// | --- | --- |
/// | `passes` | A list such as `inline(budget=40),reuse` |
/// | `PASS.OPTION` | That option's value, wherever the current list runs the pass |
/// | `verify-each`, `remarks`, `counts`, `dev` | `true` or `false` |
/// | `profile`, `debug-info` | The same. Set them before `rcopt_optimize`, which records what they show |
/// | `jobs` | How many threads work; 1, the default, is the caller's own |
/// | `format` | `text` or `json`, for remarks and for the errors of bad input |
/// | `allocator`, `target`, `unit-size` | As on the command line |
///
/// # Safety
///
/// `name` and `value` are null or end in NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rcopt_set(
    session: Option<&mut RcoptSession>,
    name: *const c_char,
    value: *const c_char,
) -> RcoptStatus {
    call(session, |session| {
        // SAFETY: the caller's promise.
        let (name, value) = unsafe { (string(name, "the option's name")?, string(value, "the option's value")?) };
        session.set(name, value)
    })
}

/// Parses and verifies the files of one module, which replaces the session's. They are copied.
///
/// # Safety
///
/// `files` points to `count` files. The `name` of each ends in NUL, and its `text` has `length` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rcopt_load(
    session: Option<&mut RcoptSession>,
    files: *const RcoptFile,
    count: usize,
) -> RcoptStatus {
    call(session, |session| {
        let mut contents = Vec::new();
        // SAFETY: the caller's promise.
        unsafe {
            for file in array(files, count, "the list of files")? {
                let name = string(file.name, "a file's name")?;
                contents.push((name, array(file.text.cast::<u8>(), file.length, "a file's text")?));
            }
        }
        session.load(&contents)
    })
}

/// Runs the passes on the session's module, and verifies the result.
#[unsafe(no_mangle)]
pub extern "C" fn rcopt_optimize(session: Option<&mut RcoptSession>) -> RcoptStatus {
    call(session, RcoptSession::optimize)
}

/// The module as `.rcir`, or null on failure. `length`, unless null, gets its size without the closing NUL.
///
/// The session owns the text, which lasts until the next call that returns text.
#[unsafe(no_mangle)]
pub extern "C" fn rcopt_ir(session: Option<&mut RcoptSession>, length: Option<&mut usize>) -> *const c_char {
    give_text(session, length, RcoptSession::ir)
}

/// The module as LLVM IR, runtime included. It is given as by `rcopt_ir`.
#[unsafe(no_mangle)]
pub extern "C" fn rcopt_llvm_ir(session: Option<&mut RcoptSession>, length: Option<&mut usize>) -> *const c_char {
    give_text(session, length, RcoptSession::llvm_ir)
}

/// The module as codegen units of LLVM IR, or null on failure. `count`, unless null, gets their number. Compile each
/// alone, in any order, and link the object files. An edit changes the text of few units, so it is a key for a cache.
///
/// Each `name` is valid as a file name, and each `text` ends in NUL. The session owns them and the array, until the
/// next call of this function.
#[unsafe(no_mangle)]
pub extern "C" fn rcopt_units(session: Option<&mut RcoptSession>, count: Option<&mut usize>) -> *const RcoptFile {
    let (mut start, mut unit_count) = (std::ptr::null(), 0);
    call(session, |session| {
        let files = session.emit_units()?;
        (start, unit_count) = (files.as_ptr(), files.len());
        Ok(())
    });
    if let Some(count) = count {
        *count = unit_count;
    }
    start
}

/// The flags with which clang compiles the LLVM IR, separated by spaces. They are given as by `rcopt_ir`.
#[unsafe(no_mangle)]
pub extern "C" fn rcopt_clang_flags(session: Option<&mut RcoptSession>, length: Option<&mut usize>) -> *const c_char {
    give_text(session, length, |session| Ok(session.format_flags(crate::llvm::clang_flags)))
}

/// The flags that follow the object files when clang links them. They are given as by `rcopt_clang_flags`.
#[unsafe(no_mangle)]
pub extern "C" fn rcopt_link_flags(session: Option<&mut RcoptSession>, length: Option<&mut usize>) -> *const c_char {
    give_text(session, length, |session| Ok(session.format_flags(crate::llvm::link_flags)))
}

/// A C header for the module's exports. It is given as by `rcopt_ir`.
#[unsafe(no_mangle)]
pub extern "C" fn rcopt_c_header(session: Option<&mut RcoptSession>, length: Option<&mut usize>) -> *const c_char {
    give_text(session, length, RcoptSession::c_header)
}

/// Why each retain stays, and what was removed or inferred, as `rcopt explain` prints it. The option `remarks` must have
/// been on for `rcopt_optimize`. It is given as by `rcopt_ir`.
#[unsafe(no_mangle)]
pub extern "C" fn rcopt_remarks(session: Option<&mut RcoptSession>, length: Option<&mut usize>) -> *const c_char {
    give_text(session, length, RcoptSession::remarks)
}

fn call(session: Option<&mut RcoptSession>, body: impl FnOnce(&mut RcoptSession) -> Result) -> RcoptStatus {
    session.map_or(RcoptStatus::BadUsage, |session| session.guarded(body))
}

fn give_text(
    session: Option<&mut RcoptSession>,
    length: Option<&mut usize>,
    produce: fn(&RcoptSession) -> Result<String>,
) -> *const c_char {
    let (mut start, mut size) = (std::ptr::null(), 0);
    call(session, |session| {
        let text = session.hold(produce(session)?);
        (start, size) = (text.as_ptr().cast(), text.len() - 1);
        Ok(())
    });
    if let Some(length) = length {
        *length = size;
    }
    start
}

/// # Safety
///
/// `start` is null, or ends in NUL and outlives `'a`.
unsafe fn string<'a>(start: *const c_char, what: &str) -> Result<&'a str> {
    if start.is_null() {
        return Err(usage(format_args!("{what} is null")));
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(start) }.to_str().map_err(|_| usage(format_args!("{what} is not UTF-8")))
}

/// # Safety
///
/// `start` is null, or points to `count` items that outlive `'a`.
unsafe fn array<'a, T>(start: *const T, count: usize, what: &str) -> Result<&'a [T]> {
    match (start.is_null(), count) {
        (_, 0) => Ok(&[]),
        (true, _) => Err(usage(format_args!("{what} is null"))),
        // SAFETY: the caller's promise.
        (false, _) => Ok(unsafe { std::slice::from_raw_parts(start, count) }),
    }
}
