//! Words a syntax error.
//!
//! The generated parser shares states between contexts, so it lists more terminals than could really have come next.
//! Each is therefore tried.

use super::lexer::Token;
use super::syntax::{Span, Text, error};
use super::syntax_help::UnexpectedToken;
use crate::ir::Diagnostic;
use lalrpop_util::ParseError;

pub type Failure = ParseError<u32, Token, Box<Diagnostic>>;

/// The terminals that are worth a mention, by their names in the grammar.
#[rustfmt::skip]
const TERMINALS: &[(&str, Token)] = &[
    ("(", Token::OpenParen), (")", Token::CloseParen), ("[", Token::OpenBracket), ("]", Token::CloseBracket),
    ("{", Token::OpenBrace), ("}", Token::CloseBrace), (",", Token::Comma), (":", Token::Colon), (".", Token::Dot),
    ("=", Token::Equals), ("->", Token::Arrow),
    ("value", Token::Value), ("symbol", Token::Symbol), ("label", Token::Label), ("word", Token::Word),
    ("string", Token::String), ("integer", Token::Integer), ("float", Token::Float),
    ("plain", Token::Plain), ("ret", Token::Ret), ("foreign", Token::Foreign), ("fn", Token::Fn),
    ("global", Token::Global), ("leaf", Token::Leaf), ("pure", Token::Pure), ("deinit", Token::Deinit),
    ("retain", Token::Retain), ("release", Token::Release),
];

/// Terminals that stand for several, with what to call them all. Of each pair the first is looked for.
const GROUPS: &[(&[&str], &str)] = &[
    (&["word", "["], "a type"),
    (&["word"], "a name"),
    (&["plain"], "an instruction"),
    (&["foreign"], "an item"),
    (&["value", "float"], "an operand"),
    (&["float"], "a literal"),
];

/// What the grammar would have taken, in a user's words.
fn expectations(expected: &[&str]) -> Vec<String> {
    let group =
        GROUPS.iter().find(|(signs, _)| signs.iter().all(|sign| expected.contains(sign))).map(|(_, name)| *name);
    let single = |terminal: &&str| match *terminal {
        "symbol" => Some("an `@name`".to_owned()),
        "label" => Some("a `^label`".to_owned()),
        "[" => None,
        _ if !terminal.starts_with(char::is_alphabetic) => Some(format!("`{terminal}`")),
        _ if group.is_some() => None,
        "value" => Some("a `%value`".to_owned()),
        "integer" => Some("an integer".to_owned()),
        "string" => Some("a string".to_owned()),
        _ => Some(format!("`{terminal}`")),
    };
    expected.iter().filter_map(single).chain(group.map(str::to_owned)).collect()
}

/// Formats a failure in `text`, which is "the file" or "the function". `accepts` returns whether a token is valid at
/// an offset.
pub fn describe(failure: Failure, text: Text<'_>, unit: &str, accepts: impl Fn(u32, Token) -> bool) -> Box<Diagnostic> {
    let (at, found, expected) = match failure {
        ParseError::User { error } => return error,
        ParseError::InvalidToken { location } => (location, None, Vec::new()),
        ParseError::ExtraToken { token: (start, token, end) } => (start, Some((token, end)), Vec::new()),
        ParseError::UnrecognizedEof { location, expected } => (location.max(text.start), None, expected),
        ParseError::UnrecognizedToken { token: (start, token, end), expected } => (start, Some((token, end)), expected),
    };
    let is_listed = |name| expected.iter().any(|terminal| terminal.trim_matches('"') == name);
    let possible = TERMINALS.iter().filter(|&&(name, token)| is_listed(name) && accepts(at, token));
    let expected: Vec<&str> = possible.map(|&(name, _)| name).collect();
    let alternatives = match &expectations(&expected)[..] {
        [] => "something else".to_owned(),
        [only] => only.clone(),
        [most @ .., last] => format!("{} or {last}", most.join(", ")),
    };
    let Some((token, end)) = found else {
        return error("syntax", at, format!("expected {alternatives}, but {unit} ends here"));
    };
    let lexeme = text.get(Span { start: at, end });
    let (before, after) = (text.get(Span { start: text.start, end: at }), text.from(end).source);
    let unexpected = UnexpectedToken { token, lexeme, before, after, expected: &expected };
    let message = if token == Token::Word && unexpected.is_expected("plain") {
        format!("unknown instruction `{lexeme}`")
    } else {
        format!("expected {alternatives}, found `{lexeme}`")
    };
    let mut diagnostic = error("syntax", at, message);
    diagnostic.help = unexpected.suggest_fix();
    diagnostic
}
