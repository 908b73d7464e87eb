//! Help for syntax errors: what a newcomer probably meant, or else how the construct is written.

use super::keywords;
use super::lexer::Token;
use super::suggest::did_you_mean;
use crate::ir::Type;

/// How far back the keyword of the current construct is looked for.
const LOOK_BACK: usize = 200;

/// A token that the grammar could not take.
pub struct UnexpectedToken<'a> {
    pub token: Token,
    pub lexeme: &'a str,
    /// The text on each side of it.
    pub before: &'a str,
    pub after: &'a str,
    /// The terminals that could have come instead.
    pub expected: &'a [&'a str],
}

impl UnexpectedToken<'_> {
    /// Whether a terminal could come here for its own sake, and not just as a name.
    pub fn is_expected(&self, terminal: &str) -> bool {
        self.expected.contains(&terminal) && !self.expected.contains(&"word")
    }

    pub fn suggest_fix(&self) -> Option<String> {
        let lexeme = self.lexeme;
        let is_assigned = self.is_expected("plain") && self.before.trim_end().ends_with('=');
        let next = self.after.trim_start_matches([' ', '\t']).chars().next();
        let help = match self.token {
            Token::Word if self.is_expected("plain") && next == Some('=') => format!("a value is written `%{lexeme}`"),
            Token::Value if is_assigned && next == Some('[') => format!("write `get {lexeme}, INDEX`"),
            Token::Value | Token::Integer | Token::Float
                if is_assigned && matches!(next, Some('+' | '-' | '*' | '<' | '>' | '=')) =>
            {
                "there are no operators: write `add %a, %b`, `lt %a, %b` and so on".into()
            }
            Token::Symbol | Token::Value if self.is_expected("plain") && next == Some('(') => {
                format!("write `call {lexeme}(...)`")
            }
            Token::Integer | Token::Float if self.is_expected(",") => "operands have commas between them".into(),
            Token::Word if self.is_expected("plain") => {
                let known = || did_you_mean(lexeme, keywords::instruction_names(), str::to_owned);
                return from_elsewhere(lexeme).map(str::to_owned).or_else(known);
            }
            Token::Word if self.is_expected("foreign") => {
                let items = "an item begins with `data`, `class`, `foreign`, `fn`, `extern`, `global` or `const`";
                did_you_mean(lexeme, keywords::ITEM_WORDS.iter().copied(), str::to_owned).unwrap_or(items.into())
            }
            Token::Word if self.is_expected("float") && matches!(lexeme, "True" | "False" | "NULL" | "NaN") => {
                format!("write `{}`", lexeme.to_lowercase())
            }
            Token::Word if self.is_expected("value") && is_scalar_type(lexeme) => {
                "an operand is written without its type".into()
            }
            Token::Word if self.is_expected("symbol") => format!("a function or global is written `@{lexeme}`"),
            Token::Word if self.is_expected("value") => format!("a value is written `%{lexeme}`"),
            Token::Word if self.is_expected("label") && !self.is_expected("}") => "a label is written `^name`".into(),
            Token::String if is_assigned => format!("write `string {lexeme}`"),
            Token::Value | Token::Integer | Token::Float | Token::LiteralWord if is_assigned => {
                format!("write `copy {lexeme}`")
            }
            Token::Symbol if self.is_expected("value") => {
                format!("read a global with `load {lexeme}`, and make a function a value with `closure {lexeme}()`")
            }
            Token::Hash => "a comment begins with `//`".into(),
            Token::Label | Token::CloseBrace if self.is_expected("ret") => {
                "a block ends in `br`, `if`, `switch`, `match`, `upgrade`, `ret`, `become` or `trap`".into()
            }
            _ if self.is_expected("label") && self.is_expected("}") => {
                "a terminator ends its block; the next begins with a label, such as `^next:`".into()
            }
            _ => return self.form(),
        };
        Some(help)
    }

    /// An example of the construct whose keyword is the last before the token. It is on the token's line, unless the
    /// token begins that line.
    fn form(&self) -> Option<String> {
        let before =
            self.before[self.before.floor_char_boundary(self.before.len().saturating_sub(LOOK_BACK))..].trim_end();
        let line = before.rsplit('\n').next()?;
        let is_position = |word: &str| word.starts_with("!\"");
        let mut words = line.rsplit([' ', '\t', '(']).map(|word| if is_position(word) { "!" } else { word });
        words.find_map(form_of).map(|form| format!("the form is {form}"))
    }
}

fn is_scalar_type(word: &str) -> bool {
    Type::SCALARS.iter().any(|&(_, name)| name == word)
}

/// What to write for an instruction that other languages have.
fn from_elsewhere(word: &str) -> Option<&'static str> {
    Some(match word {
        "return" => "write `ret`",
        "jmp" | "jump" | "goto" => "write `br ^label`",
        "unreachable" | "abort" | "panic" => "write `trap \"why\"`",
        "phi" => "give the block a parameter, as in `^join(%x: i64):`, or assign the name on each path in an `auto fn`",
        "mov" | "move" | "let" => "write `%y = copy %x`",
        "neg" | "fneg" => "write `sub 0, %x`, or `mul %x, -1` for a float",
        "not" => "write `xor %x, true`, or `xor %x, -1` for an integer",
        "mod" | "srem" => "write `rem`",
        "inc" | "dup" => "write `%y = copy %x`, or let an `auto fn` place the counts",
        "dec" | "drop" | "free" => "write `destroy %x`, or let an `auto fn` place the counts",
        "icmp" | "fcmp" | "cmp" => "write `eq`, `ne`, `lt`, `le`, `gt` or `ge`",
        "concat" => "write `append`",
        _ => return None,
    })
}

fn form_of(keyword: &str) -> Option<&'static str> {
    Some(match keyword {
        "!" => "`!\"main.x\":12:5`, with a line and a column",
        "data" => "`data Tree { Leaf, Node(left: Tree, key: i64) }`; a record has one variant",
        "class" => "`class Log : File deinit @close { level: i8 }`, where the base and the deinit are optional",
        "foreign" => "`foreign Set retain @ref release @unref`",
        "global" => "`global @calls: i64 = 0`, or `global @name: [i8] = @make_name` for a counted type",
        "make" => "`make Tree.Node(%a, %b)`: the type, then the variant",
        "field" => "`field %tree, Node.left`: the variant, then the field",
        "with" => "`with %tree, Node.left, %value`",
        "unpack" => "`%a, %b = unpack %tree, Node`",
        "new" => "`new File(%a, %b)`, with every field in order",
        "array" => "`array i64(%a, %b)`, with the type of an element",
        "load" => "`load %object, name` or `load @global`",
        "store" => "`store %object, name, %value` or `store @global, %value`",
        "swap" => "`%old = swap %object, name, %value` or `%old = swap @global, %value`",
        "closure" => "`closure @f(%a, %b)`",
        "call" => "`call @f(%a, %b)` or `call %closure(%a, %b)`",
        "br" => "`br ^label(%a, %b)`; to choose, write `if %flag, ^yes, ^no`",
        "if" => "`if %flag, ^yes, ^no`",
        "switch" => "`switch %n { 0: ^a, _: ^b }`",
        "match" => "`match %tree { Leaf: ^a, Node: ^b }`; read the fields there with `field` or `unpack`",
        "upgrade" => "`upgrade %weak, ^alive, ^dead`",
        "trap" => "`trap \"why\"`",
        "print" => "`print %a, \"text\"`, with one operand or more",
        _ => return None,
    })
}
