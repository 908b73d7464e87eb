//! Runs the generated parser, and goes on after its errors.

use super::expected::{Failure, describe};
use super::grammar::{BodyParser, FileParser};
use super::lexer::{Token, Tokens, next_item};
use super::reader::{Locals, Reader};
use super::syntax::{Body, Checked, Item, Span, Text};
use crate::ir::Diagnostic;
use bumpalo::Bump;
use lalrpop_util::ParseError;
use std::cell::Cell;

/// A file without the insides of its functions.
pub struct Outline<'a, 't> {
    pub text: Text<'t>,
    pub items: Vec<Item<'a>>,
    /// The front end's file names that the functions mention.
    pub file_names: Vec<Span>,
    pub errors: Vec<Diagnostic>,
}

/// Reads the items of a file. After an error it goes on at the next line that begins with an item's keyword.
pub fn outline<'a, 't>(arena: &'a Bump, text: Text<'t>) -> Outline<'a, 't> {
    let mut outline = Outline { text, items: Vec::new(), file_names: Vec::new(), errors: Vec::new() };
    let mut rest = text;
    while let Err(failure) = outline.read(arena, rest) {
        let at_end = matches!(failure, ParseError::UnrecognizedEof { .. });
        let start = outline.items.last().map_or(0, |item| item.span.end).max(rest.start);
        let accepts = |at: u32, token| could_follow(text.part(Span { start, end: at.max(start) }), token, Start::Item);
        let error = describe(failure, text, "the file", accepts);
        let stop = error.pos.offset.max(start);
        outline.errors.push(*error);
        if at_end {
            break;
        }
        // An item is added only once the token after it is seen to fit, so a whole one may have been lost.
        _ = outline.read(arena, text.part(Span { start, end: stop }));
        let resume = next_item(rest.source, rest.source.ceil_char_boundary((stop - rest.start).max(1) as usize));
        rest = rest.from(rest.start + resume as u32);
    }
    outline
}

impl<'a> Outline<'a, '_> {
    /// Adds the items of a part of the file, up to its first error.
    fn read(&mut self, arena: &'a Bump, part: Text<'_>) -> Result<(), Failure> {
        let (skip_body, mut locals) = (Cell::new(false), Locals::default());
        let (mut reader, mut tokens) =
            (Reader::new(arena, part, &skip_body, &mut locals), Tokens::new(part, &skip_body));
        let parsed = FileParser::new().parse(&mut reader, &mut tokens);
        self.items.append(&mut reader.items);
        self.file_names.append(&mut tokens.file_names);
        tokens.outcome(parsed)
    }
}

/// The most instructions that room is made for before they are read.
const MOST_RESERVED: usize = 1 << 21;

/// Reads one function from its `{` to its `}`, adding its names to `locals`.
pub fn body<'a>(arena: &'a Bump, text: Text<'_>, locals: &mut Locals) -> Checked<Body<'a>> {
    let skip_body = Cell::new(false);
    let mut reader = Reader::new(arena, text, &skip_body, locals);
    // Most text has an instruction on each line.
    reader.body.insts.reserve(memchr::memchr_iter(b'\n', text.source.as_bytes()).count().min(MOST_RESERVED));
    let mut tokens = Tokens::new(text, &skip_body).limited();
    let parsed = BodyParser::new().parse(&mut reader, &mut tokens);
    match tokens.outcome(parsed) {
        Ok(()) => Ok(reader.body),
        Err(failure) => {
            let last_inst = reader.body.insts.iter().map(|inst| inst.at).rfind(|&at| at != 0);
            let start = last_inst.unwrap_or(text.start + 1);
            let accepts =
                |at: u32, token| could_follow(text.part(Span { start, end: at.max(start) }), token, Start::Inst);
            Err(describe(failure, text, "the function", accepts))
        }
    }
}

/// What some text begins with.
#[derive(Clone, Copy)]
enum Start {
    Item,
    Inst,
}

/// Longer text is not read again for each token.
const LONGEST_TRIED: usize = 1 << 16;

/// Whether the parser would take a token after some text.
fn could_follow(before: Text<'_>, token: Token, start: Start) -> bool {
    if before.source.len() > LONGEST_TRIED {
        return true;
    }
    let (arena, skip_body, mut locals) = (Bump::new(), Cell::new(false), Locals::default());
    let mut reader = Reader::new(&arena, before, &skip_body, &mut locals);
    let mut tokens =
        Tokens::new(before, &skip_body).between(matches!(start, Start::Inst).then_some(Token::OpenBrace), token);
    let parsed = match start {
        Start::Item => FileParser::new().parse(&mut reader, &mut tokens),
        Start::Inst => BodyParser::new().parse(&mut reader, &mut tokens),
    };
    !matches!(tokens.outcome(parsed), Err(ParseError::UnrecognizedToken { .. }))
}
