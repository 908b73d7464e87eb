//! The keywords, and the token that each stands for.
//!
//! Instructions that have the same [`Syntax`] share a token.

use super::lexer::Token;
use crate::ir::{Op, Syntax};

/// The words that an item can begin with.
pub const ITEM_WORDS: &[&str] =
    &["data", "class", "foreign", "fn", "extern", "global", "const", "export", "noinline", "cold", "auto"];

/// Returns the token of a mnemonic that has a grammar rule of its own. Those are the most frequent words.
#[inline]
fn classify_custom_mnemonic(word: &str) -> Option<Token> {
    Some(match word {
        "string" => Token::StringOp,
        "const" => Token::Const,
        "unpack" => Token::Unpack,
        "open" => Token::Open,
        "hole" => Token::Hole,
        "closure" => Token::Closure,
        "call" => Token::Call,
        "address" => Token::Address,
        "stack" => Token::Stack,
        "br" => Token::Br,
        "ret" => Token::Ret,
        "become" => Token::Become,
        "trap" => Token::Trap,
        _ => return None,
    })
}

/// Returns the token of a mnemonic that shares its grammar rule.
#[inline]
fn classify_shared_mnemonic(word: &str) -> Option<Token> {
    Some(match Op::from_name(word)?.semantics().syntax {
        Syntax::Bare => Token::Bare,
        Syntax::Plain => Token::Plain,
        Syntax::Typed => Token::Typed,
        Syntax::Make => Token::Make,
        Syntax::Projection => Token::Part,
        Syntax::Extend => Token::Extend,
        Syntax::Construct => Token::Build,
        Syntax::Access => Token::Access,
        Syntax::Branch => Token::Branch,
        Syntax::Table => Token::Table,
        Syntax::Custom => return None,
    })
}

fn classify_other_word(word: &str) -> Token {
    match word {
        "data" => Token::Data,
        "class" => Token::Class,
        "foreign" => Token::Foreign,
        "fn" => Token::Fn,
        "extern" => Token::Extern,
        "global" => Token::Global,
        "export" | "noinline" | "cold" | "auto" => Token::Modifier,
        "true" | "false" | "null" | "inf" | "nan" => Token::LiteralWord,
        "leaf" => Token::Leaf,
        "pure" => Token::Pure,
        "deinit" => Token::Deinit,
        "retain" => Token::Retain,
        "release" => Token::Release,
        "addrspace" => Token::Addrspace,
        "from" => Token::From,
        "weak" => Token::Weak,
        "_" => Token::Underscore,
        _ => Token::Word,
    }
}

/// The token for a bare word.
#[inline]
pub fn classify(word: &str) -> Token {
    classify_custom_mnemonic(word)
        .or_else(|| classify_shared_mnemonic(word))
        .unwrap_or_else(|| classify_other_word(word))
}

/// The name of every instruction, the optimizer's own too.
pub fn instruction_names() -> impl Iterator<Item = &'static str> {
    Op::list_names().chain(["string"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_and_the_editors_know_every_instruction() {
        let grammar = include_str!("../../grammar/editor/rcir.tmLanguage.json");
        serde_json::from_str::<serde_json::Value>(grammar).unwrap();
        let manual: Vec<_> = include_str!("../../docs/language.md").split('`').skip(1).step_by(2).collect();
        for name in instruction_names().chain(ITEM_WORDS.iter().copied()) {
            assert!(grammar.split(['|', ':', ')']).any(|word| word == name), "the editors' grammar lacks `{name}`");
            assert!(manual.iter().any(|code| code.split(' ').any(|word| word == name)), "the manual lacks `{name}`");
        }
    }

    #[test]
    fn each_word_names_the_operation_that_prints_as_it() {
        for word in Op::list_names() {
            assert_eq!(Op::from_name(word).unwrap().name(), word);
            assert_ne!(classify(word), Token::Word, "`{word}` has no token");
        }
    }
}
