//! Turns text into tokens.

use super::expected::Failure;
use super::keywords::{self, ITEM_WORDS};
use super::syntax::{Span, Text, error};
use crate::ir::Diagnostic;
use lalrpop_util::ParseError;
use logos::{Lexer, Logos};
use std::borrow::Cow;
use std::cell::Cell;
use std::ops::Range;

/// How deeply brackets and closure types may nest. Whatever walks a type may recurse this far.
pub const MAX_NESTING: usize = 200;

/// How many tokens a function may have, which keeps its syntax tree to about a gigabyte.
const MAX_TOKENS: usize = 25_000_000;

/// Why some text is no token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LexError {
    #[default]
    Character,
    Unterminated,
    Escape,
}

/// As wide as the offsets that it travels with, so that the three have no padding and move in whole words.
#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(error = LexError, skip r"[ \t\r\n\x0b\x0c]+")]
#[repr(u32)]
#[rustfmt::skip]
pub enum Token {
    #[regex(r"%[A-Za-z0-9_.$]+")] #[token("%\"", string)] Value,
    #[regex(r"@[A-Za-z0-9_.$]+")] #[token("@\"", string)] Symbol,
    #[regex(r"\^[A-Za-z0-9_.$]+")] #[token("^\"", string)] Label,
    #[regex(r"[A-Za-z_][A-Za-z0-9_]*")] Word,
    #[token("\"", string)] String,
    #[regex(r"-?[0-9]+")] #[regex(r"-?0x[0-9A-Fa-f]+")] Integer,
    #[regex(r"-?[0-9]+\.[0-9]+([eE][+-]?[0-9]+)?")] #[regex(r"-?[0-9]+[eE][+-]?[0-9]+")] #[token("-inf")] Float,
    /// Not skipped by logos, since an underline [stops](extent) at one.
    #[token("//", comment)] Comment,

    #[token("(")] OpenParen, #[token(")")] CloseParen, #[token("[")] OpenBracket, #[token("]")] CloseBracket,
    #[token("{")] OpenBrace, #[token("}")] CloseBrace, #[token(",")] Comma, #[token(":")] Colon,
    #[token(".")] Dot, #[token("...")] Dots, #[token("=")] Equals, #[token("->")] Arrow, #[token("&")] Ampersand,
    #[token("*")] Star, #[token("!")] Bang, #[token("#")] Hash,
    #[token("#stack")] OnStack, #[token("#reuse")] Reuse, #[token("#lends")] Lends, #[token("#eager")] Eager,
    #[token("#unboxed")] Unboxed,
    #[token("#hole")] HoleType,

    // What `keywords::classify` makes of a word.
    Underscore, LiteralWord, Modifier,
    Data, Class, Foreign, Fn, Extern, Global, Const, Leaf, Pure, Deinit, Retain, Release, Addrspace, From, Weak,
    Bare, Plain, Typed, Make, Part, Extend, Build, Access, Branch, Table,
    StringOp, Unpack, Open, Hole, Closure, Call, Address, Stack, Br, Ret, Become, Trap,

    /// Fits nowhere, and so stops the parser. [`Tokens::outcome`] then says why.
    Stop,
}

fn line_length(text: &[u8]) -> usize {
    memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len())
}

fn comment(lexer: &mut Lexer<'_, Token>) {
    lexer.bump(line_length(lexer.remainder().as_bytes()));
}

fn string(lexer: &mut Lexer<'_, Token>) -> Result<(), LexError> {
    lexer.bump(string_length(lexer.remainder().as_bytes())?);
    Ok(())
}

/// The length of a string after its opening quote, with its closing one.
fn string_length(text: &[u8]) -> Result<usize, LexError> {
    let mut at = 0;
    loop {
        at += memchr::memchr3(b'"', b'\\', b'\n', &text[at..]).ok_or(LexError::Unterminated)?;
        match text[at] {
            b'"' => return Ok(at + 1),
            b'\\' => at += escape(&text[at..]).ok_or(LexError::Escape)?.1,
            _ => return Err(LexError::Unterminated),
        }
    }
}

/// The byte that the escape at the start of `text` stands for, and the escape's length.
fn escape(text: &[u8]) -> Option<(u8, usize)> {
    let digit = |at: usize| char::from(*text.get(at)?).to_digit(16);
    match *text.get(1)? {
        b'n' => Some((b'\n', 2)),
        b't' => Some((b'\t', 2)),
        b'r' => Some((b'\r', 2)),
        b'0' => Some((0, 2)),
        byte @ (b'\\' | b'"') => Some((byte, 2)),
        b'x' => Some(((digit(2)? * 16 + digit(3)?) as u8, 4)),
        _ => None,
    }
}

/// The bytes of a string token.
pub fn unquote(token: &str) -> Cow<'_, [u8]> {
    let mut rest = &token.as_bytes()[1..token.len() - 1];
    let mut bytes = Vec::new();
    while let Some(at) = memchr::memchr(b'\\', rest) {
        let (byte, length) = escape(&rest[at..]).unwrap_or((b'\\', 1));
        bytes.extend_from_slice(&rest[..at]);
        bytes.push(byte);
        rest = &rest[at + length..];
    }
    if bytes.is_empty() { rest.into() } else { [&bytes, rest].concat().into() }
}

/// Where the first line from `from` on that looks like the start of an item begins; or else the end of the text.
pub fn next_item(text: &str, from: usize) -> usize {
    let bytes = text.as_bytes();
    let starts_line = bytes[..from].iter().rfind(|byte| !matches!(byte, b' ' | b'\t')).is_none_or(|&it| it == b'\n');
    let later_lines = memchr::memchr_iter(b'\n', &bytes[from..]).map(|at| from + at + 1);
    let item_at = |start: usize| {
        let line = text[start..].trim_start_matches([' ', '\t']);
        let is_item =
            ITEM_WORDS.iter().any(|word| line.strip_prefix(word).is_some_and(|it| it.starts_with([' ', '\t'])));
        is_item.then(|| text.len() - line.len())
    };
    starts_line.then_some(from).into_iter().chain(later_lines).find_map(item_at).unwrap_or(text.len())
}

/// The tokens of some text, as the parser takes them.
pub struct Tokens<'a, 't> {
    lexer: Lexer<'t, Token>,
    text: Text<'t>,
    /// Set by the parser when the `{` that it has just been given opens a function, whose inside is to be left out.
    skip_body: &'a Cell<bool>,
    /// The front end's file names in the bodies that were left out.
    pub file_names: Vec<Span>,
    /// The depth inside each open bracket.
    brackets: Vec<usize>,
    /// Brackets that are open, and closure types whose result is being read.
    depth: usize,
    after_arrow: bool,
    /// How many more tokens may be read.
    allowance: usize,
    /// A token that comes before the text, and what comes after it, last first.
    first: Option<Token>,
    after: Vec<Spanned>,
    /// The reason for a [`Token::Stop`].
    failure: Option<Box<Diagnostic>>,
}

/// No `Result`, since the parser would copy each token through memory to tell it from an error.
type Spanned = (u32, Token, u32);

impl<'a, 't> Tokens<'a, 't> {
    pub fn new(text: Text<'t>, skip_body: &'a Cell<bool>) -> Self {
        let (lexer, file_names, brackets) = (Token::lexer(text.source), Vec::new(), Vec::new());
        let (depth, after_arrow, allowance, first, after, failure) = (0, false, usize::MAX, None, Vec::new(), None);
        Tokens { lexer, text, skip_body, file_names, brackets, depth, after_arrow, allowance, first, after, failure }
    }

    /// The tokens of a function, which may have only so many.
    pub fn limited(self) -> Self {
        Tokens { allowance: MAX_TOKENS, ..self }
    }

    /// Adds tokens that are not in the text. A stop follows the last, so that the parser never reads that
    /// token's text. (An adapter would do as much, but the whole parser would be compiled again for it.)
    pub fn between(self, first: Option<Token>, last: Token) -> Self {
        let end = self.text.start + self.text.source.len() as u32;
        Tokens { first, after: vec![(end, Token::Stop, end), (end, last, end)], ..self }
    }

    /// What a parser made of these tokens, with a stop turned into its error.
    pub fn outcome(&mut self, parsed: Result<(), Failure>) -> Result<(), Failure> {
        parsed.map_err(|failure| match failure {
            ParseError::UnrecognizedToken { token: (at, Token::Stop, _), .. } => {
                ParseError::User { error: self.failure.take().unwrap_or_else(|| error("syntax", at, "")) }
            }
            other => other,
        })
    }

    #[cold]
    fn stop(&mut self, failure: Box<Diagnostic>) -> Option<Spanned> {
        let at = self.failure.insert(failure).pos.offset;
        Some((at, Token::Stop, at))
    }

    /// The next token that is no comment.
    #[inline]
    fn significant(&mut self) -> Option<Result<Token, LexError>> {
        self.lexer.find(|token| *token != Ok(Token::Comment))
    }

    /// Goes past the `}` that ends a function. If there is none, the function ends where the next item seems to begin.
    #[inline(never)]
    fn leave_out_body(&mut self) -> Spanned {
        let start = self.lexer.span().end;
        let length = self.body_length(start).unwrap_or_else(|| next_item(self.text.source, start) - start);
        self.lexer.bump(length);
        self.close();
        let end = self.text.start + (start + length) as u32;
        (end - 1, Token::CloseBrace, end)
    }

    fn body_length(&mut self, start: usize) -> Option<usize> {
        let bytes = &self.text.source.as_bytes()[start..];
        let (mut at, mut in_table, mut after_bang) = (0, false, false);
        loop {
            at += first_landmark(&bytes[at..])? + 1;
            match bytes[at - 1] {
                b'{' if in_table => return None,
                b'}' if !in_table => return Some(at),
                b'{' | b'}' => in_table = !in_table,
                b'!' => after_bang = true,
                b'/' if bytes.get(at) == Some(&b'/') => at += line_length(&bytes[at..]),
                b'"' => {
                    let (quote, length) =
                        (self.text.start + (start + at) as u32 - 1, string_length(&bytes[at..]).ok()?);
                    at += length;
                    if std::mem::take(&mut after_bang) {
                        self.note_file_name(Span { start: quote, end: quote + 1 + length as u32 });
                    }
                }
                _ => {}
            }
        }
    }

    fn note_file_name(&mut self, name: Span) {
        if self.file_names.last().is_none_or(|&last| self.text.get(last) != self.text.get(name)) {
            self.file_names.push(name);
        }
    }

    fn close(&mut self) {
        self.depth = self.brackets.pop().map_or(0, |inside| inside - 1);
    }

    /// Keeps count of the nesting, which bounds the parser's recursion.
    fn nest(&mut self, token: Token, start: u32, follows_arrow: bool) -> Result<(), Box<Diagnostic>> {
        if token == Token::Fn {
            self.depth = if follows_arrow { self.depth + 1 } else { self.brackets.last().copied().unwrap_or(0) };
        } else {
            self.depth += 1;
            self.brackets.push(self.depth);
        }
        if self.depth > MAX_NESTING {
            return Err(error("too-deep", start, format!("this is nested more than {MAX_NESTING} deep")));
        }
        Ok(())
    }

    #[cold]
    fn fault(&self, fault: LexError, at: u32) -> Box<Diagnostic> {
        let (message, help) = match (fault, self.text.from(at).source.chars().next().unwrap_or(' ')) {
            (LexError::Unterminated, _) => {
                ("this string is not closed on its line".into(), r"write a line end as `\n`")
            }
            (LexError::Escape, _) => (
                "this string has an unknown escape".into(),
                r#"the escapes are `\n`, `\t`, `\r`, `\0`, `\\`, `\"` and `\xNN`"#,
            ),
            (_, sigil @ ('%' | '@' | '^')) => {
                (format!("expected a name after `{sigil}`"), "a name is letters, digits, `_`, `.` and `$`, or a string")
            }
            (_, ';') => {
                ("unexpected `;`".into(), "instructions need nothing between them, and a comment begins with `//`")
            }
            (_, '/') => ("unexpected `/`".into(), "a comment begins with `//`, and ends with its line"),
            (_, '\'') => ("unexpected `'`".into(), "a string has double quotes, and a character is a number"),
            (_, c) if c.is_control() => (
                format!("unexpected character `{}`", c.escape_debug()),
                "only strings and comments may hold control codes",
            ),
            (_, c @ '<') => (
                format!("unexpected character `{c}`"),
                r#"there are no generics, but a name may be any string: `"List<T>"`"#,
            ),
            (_, c) => {
                (format!("unexpected character `{}`", c.escape_debug()), r#"a name may be any string: `%"naïve<T>"`"#)
            }
        };
        Box::new(error("syntax", at, message).help(help))
    }
}

/// The first byte that matters in finding the end of a function.
fn first_landmark(bytes: &[u8]) -> Option<usize> {
    // Whole runs are tested by arithmetic alone, which lets them be vectorized. `matches!` would become a branch.
    let marks = |byte: &u8| b"{}\"/!".iter().fold(0, |found, mark| found | u8::from(byte == mark));
    let is_clear = |run: &&[u8; 16]| run.iter().fold(0, |found, byte| found | marks(byte)) == 0;
    let clear = bytes.as_chunks::<16>().0.iter().take_while(is_clear).count() * 16;
    Some(clear + bytes[clear..].iter().position(|byte| marks(byte) != 0)?)
}

impl Iterator for Tokens<'_, '_> {
    type Item = Spanned;

    fn next(&mut self) -> Option<Spanned> {
        if self.skip_body.take() && self.lexer.slice() == "{" {
            return Some(self.leave_out_body());
        }
        if let Some(first) = self.first.take() {
            return Some((self.text.start, first, self.text.start));
        }
        let Some(token) = self.significant() else { return self.after.pop() };
        self.allowance -= 1;
        if self.allowance == 0 {
            let message = format!("this function has {MAX_TOKENS} tokens or more");
            return self.stop(error("too-large", self.text.start, message));
        }
        let span = self.lexer.span();
        let (start, end) = (self.text.start + span.start as u32, self.text.start + span.end as u32);
        let token = match token {
            Ok(Token::Word) => keywords::classify(self.lexer.slice()),
            Ok(token) => token,
            Err(fault) => return self.stop(self.fault(fault, start)),
        };
        let follows_arrow = std::mem::replace(&mut self.after_arrow, matches!(token, Token::Arrow));
        match token {
            Token::OpenParen | Token::OpenBracket | Token::OpenBrace | Token::Fn => {
                if let Err(error) = self.nest(token, start, follows_arrow) {
                    return self.stop(error);
                }
            }
            Token::CloseParen | Token::CloseBracket | Token::CloseBrace => self.close(),
            _ => {}
        }
        Some((start, token, end))
    }
}

/// Whether two texts differ only in white space and comments.
pub fn same_words(first: &str, second: &str) -> bool {
    fn words(text: &str) -> impl Iterator<Item = &str> {
        Token::lexer(text).spanned().filter(|(token, _)| *token != Ok(Token::Comment)).map(|(_, span)| &text[span])
    }
    words(first).eq(words(second))
}

/// How much of a line to underline, from its start: one token, or else all before a source position, a body or a comment.
pub fn extent(line: &str, is_whole: bool) -> usize {
    let mut tokens = Token::lexer(line).spanned();
    let Some((_, Range { end: first, .. })) = tokens.next().filter(|(token, _)| *token != Ok(Token::Comment)) else {
        return 0;
    };
    let rest = tokens.take_while(|(token, _)| !matches!(token, Ok(Token::Comment | Token::Bang | Token::OpenBrace)));
    line.ceil_char_boundary(rest.filter(|_| is_whole).last().map_or(first, |(_, span)| span.end))
}
