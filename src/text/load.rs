//! From the bytes of some files to a module.

use super::declare::{Declared, Pending, with_room_for_versions};
use super::function::{self, Read, Scratch};
use super::parser;
use super::resolve::{DeclsRef, Resolver};
use super::scope::{Scope, Stop};
use super::syntax::{Text, error};
use crate::ir::{Bodies, Body, Diagnostic, Error, Module, Origin, Pos, Sources, Workers};
use crate::ownership::DeferredBodies;
use crate::verify;
use bumpalo::Bump;

/// Reads a module from the names and contents of its files, and verifies it. The RC operations of its `auto` functions
/// are inserted, or deferred until a pass or an output needs them.
///
/// ```
/// use rcopt::{ir::Workers, text};
///
/// let workers = Workers::default();
/// let module = text::load(&[("hello.rcir", b"fn @main() { print \"hello\" ret }")], &workers)?;
/// assert_eq!(text::print(&module, &workers), "fn @main() {\n  print \"hello\"\n  ret\n}\n");
/// # Ok::<(), rcopt::Error>(())
/// ```
pub fn load(files: &[(&str, &[u8])], workers: &Workers) -> Result<Module, Error> {
    load_owned(owned(files), workers)
}

/// Like [`load`], without a copy of the text, which the module keeps for its diagnostics.
pub fn load_owned(files: impl IntoIterator<Item = (String, Vec<u8>)>, workers: &Workers) -> Result<Module, Error> {
    let Reading { mut module, deferred, mut errors, is_checkable } = read(decode(files)?, workers);
    if is_checkable {
        errors.extend(deferred.finish(&mut module, workers));
    }
    finish(module, errors)
}

/// Like [`load`], but does not verify.
pub fn parse(files: &[(&str, &[u8])], workers: &Workers) -> Result<Module, Error> {
    let Reading { mut module, deferred, errors, .. } = read(decode(owned(files))?, workers);
    deferred.defer(&mut module);
    module.bodies.complete(workers);
    finish(module, errors)
}

/// Reads `files` for the builder, which verifies the module once it has added to it.
pub(crate) fn read_unfinished(files: &[(&str, &[u8])], workers: &Workers) -> Result<(Module, DeferredBodies), Error> {
    let Reading { module, deferred, errors, .. } = read(decode(owned(files))?, workers);
    Ok((finish(module, errors)?, deferred))
}

fn owned(files: &[(&str, &[u8])]) -> impl Iterator<Item = (String, Vec<u8>)> {
    files.iter().map(|&(name, bytes)| (name.to_owned(), bytes.to_owned()))
}

fn finish(module: Module, mut diagnostics: Vec<Diagnostic>) -> Result<Module, Error> {
    if diagnostics.is_empty() {
        return Ok(module);
    }
    diagnostics.sort_by_key(|error| error.pos.offset);
    Err(Error::new(&module.decls.sources, diagnostics))
}

/// A module in which the functions that have errors have no blocks.
struct Reading {
    module: Module,
    deferred: DeferredBodies,
    errors: Vec<Diagnostic>,
    /// Whether the declarations are fit to check functions against.
    is_checkable: bool,
}

fn read(sources: Sources, workers: &Workers) -> Reading {
    let texts: Vec<_> = sources.files().iter().map(|file| (file.text.clone(), file.start)).collect();
    let arena = Bump::new();
    let mut outlines: Vec<_> =
        texts.iter().map(|(source, start)| parser::outline(&arena, Text { source, start: *start })).collect();
    let mut errors: Vec<_> = outlines.iter_mut().flat_map(|outline| outline.errors.drain(..)).collect();

    let mut declared = Declared::default();
    (declared.decls.sources, declared.scope.is_partial) = (sources, !errors.is_empty());
    declared.declare(&outlines);
    drop(outlines);
    let Declared { decls, scope, pending, mut stops, mut origins } = declared;
    let mut bodies = Bodies::with_capacity(with_room_for_versions(decls.funcs.len()));
    decls.funcs.keys().for_each(|_| _ = bodies.push(Body::default()));
    let mut module = Module::new(decls, bodies);
    let mut deferred = DeferredBodies::default();
    let is_checkable = verify::can_check_bodies(&module.decls);
    if is_checkable {
        deferred = read_bodies(&mut module, &scope, &pending, &mut stops, &mut origins, workers);
    } else {
        errors.extend(verify::check_declarations(&module.decls));
    }
    module.decls.sources.add_origins(origins);
    errors.extend(scope.diagnostics(&module.decls, stops));
    Reading { module, deferred, errors, is_checkable }
}

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

fn decode(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<Sources, Error> {
    let (mut sources, mut diagnostics) = (Sources::default(), Vec::new());
    for (name, mut bytes) in files {
        if bytes.starts_with(BYTE_ORDER_MARK) {
            bytes.drain(..BYTE_ORDER_MARK.len());
        }
        normalize_line_ends(&mut bytes);
        let is_utf16 = bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff");
        let (text, fault) = match String::from_utf8(bytes) {
            Ok(text) => (text, None),
            Err(error) => {
                // A little of what follows the fault is kept, for the snippet.
                let (bytes, at) = (error.as_bytes(), error.utf8_error().valid_up_to());
                (String::from_utf8_lossy(&bytes[..bytes.len().min(at + 80)]).into_owned(), Some(at as u32))
            }
        };
        let Some(file) = sources.add_file(&name, text) else {
            diagnostics.push(Diagnostic::new("too-large", Pos::default(), "a module must be less than 4 GiB of text"));
            break;
        };
        let help =
            if is_utf16 { "the file is UTF-16; save it as UTF-8" } else { r"in a string, write a byte as `\xNN`" };
        diagnostics.extend(fault.map(|at| error("encoding", file.start + at, "this is not UTF-8").help(help)));
    }
    if diagnostics.is_empty() { Ok(sources) } else { Err(Error::new(&sources, diagnostics)) }
}

/// Replaces each CRLF and CR in `bytes` by LF, the only line end that later code knows. In a file that has LFs, a lone
/// CR within a string literal is part of the string.
fn normalize_line_ends(bytes: &mut Vec<u8>) {
    #[derive(Clone, Copy, PartialEq)]
    enum State {
        Code,
        Comment,
        String,
        Escape,
    }
    if memchr::memchr(b'\r', bytes).is_none() {
        return;
    }
    let (has_line_feed, mut state, mut length) = (bytes.contains(&b'\n'), State::Code, 0);
    for index in 0..bytes.len() {
        let (mut byte, next) = (bytes[index], bytes.get(index + 1).copied());
        if byte == b'\r' && next == Some(b'\n') {
            continue;
        }
        if byte == b'\r' && !(has_line_feed && state == State::String) {
            byte = b'\n';
        }
        state = match (state, byte) {
            (_, b'\n') | (State::String, b'"') => State::Code,
            (State::Code, b'/') if next == Some(b'/') => State::Comment,
            (State::Code, b'"') | (State::Escape, _) => State::String,
            (State::String, b'\\') => State::Escape,
            _ => state,
        };
        bytes[length] = byte;
        length += 1;
    }
    bytes.truncate(length);
}

/// How much text a thread takes at a time.
const CHUNK_BYTES: u32 = 32 << 10;

/// How many chunks are read between two chances to add types.
const MAX_BATCH_SIZE: usize = 256;

/// Reads functions in parallel, in batches. One that needs a new unnamed type is read again after its batch, alone and
/// in the order of the text, so types are numbered alike for any number of threads. The first batches are small, since
/// most types are met early.
fn read_bodies<'t>(
    module: &mut Module,
    scope: &Scope<'t>,
    pending: &[Pending<'_, 't>],
    stops: &mut Vec<Stop>,
    origins: &mut Vec<(u32, Origin)>,
    workers: &Workers,
) -> DeferredBodies {
    let (decls, bodies, mut deferred) = (&mut *module.decls, &mut module.bodies, DeferredBodies::default());
    let can_defer_rc = DeferredBodies::is_possible(decls);
    let mut keep = |pending: &Pending<'_, '_>, outcome: Result<Read, Vec<Stop>>| match (outcome, pending.func) {
        (Ok(Read { body, state }), Some(func)) => {
            bodies[func] = body;
            deferred.add(func, state);
        }
        (outcome, _) => stops.extend(outcome.err().into_iter().flatten()),
    };
    let read = |decls: DeclsRef<'_>, pending: &Pending<'_, 't>, scratch: &mut Scratch| {
        function::read(Resolver { scope, decls, text: pending.file }, pending, can_defer_rc, scratch)
    };
    let mut chunks = pending.chunk_by(|a, b| a.body.start / CHUNK_BYTES == b.body.start / CHUNK_BYTES);
    let mut scratch = Scratch::default();
    for pending in chunks.next().unwrap_or_default() {
        keep(pending, read(DeclsRef::Exclusive(decls), pending, &mut scratch));
    }
    for size in std::iter::successors(Some(2), |size| Some(MAX_BATCH_SIZE.min(size * 2))) {
        let batch: Vec<_> = chunks.by_ref().take(size).collect();
        if batch.is_empty() {
            break;
        }
        let outcomes = workers.map(&batch, |chunk| {
            let mut scratch = Scratch::default();
            let outcomes: Vec<_> =
                chunk.iter().map(|pending| read(DeclsRef::Shared(decls), pending, &mut scratch)).collect();
            (outcomes, scratch.origins)
        });
        let outcomes = outcomes.into_iter().flat_map(|(outcomes, found)| {
            origins.extend(found);
            outcomes
        });
        for (pending, mut outcome) in batch.into_iter().flatten().zip(outcomes) {
            if outcome.as_ref().is_err_and(|stops| matches!(stops.last(), Some(Stop::NewType))) {
                outcome = read(DeclsRef::Exclusive(decls), pending, &mut scratch);
            }
            keep(pending, outcome);
        }
    }
    origins.extend(scratch.origins);
    deferred
}
