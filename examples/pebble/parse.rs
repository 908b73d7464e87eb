//! Pebble's lexer and recursive-descent parser.

use crate::Result;
use crate::syntax::{Arm, Class, Data, Expr, ExprKind, Function, Name, Operator, Position, Program, TypeName, Typed};
use logos::Logos;
use rcopt::ir::{BinaryOp, CompareOp};

/// How deeply expressions and types may nest, since both the parser and the lowering recurse.
const MAX_DEPTH: usize = 100;

#[derive(Logos, Clone, Copy, PartialEq)]
#[logos(skip(r"[ \t\r\n\u{feff}]+|//[^\n]*", allow_greedy = true))]
enum Kind {
    #[regex("[A-Za-z_][A-Za-z0-9_]*")]
    Word,
    #[regex("[0-9]+")]
    Number,
    #[regex(r#""[^"\n]*""#)]
    String,
    #[regex(r"[-+*/%<>=(){},;:.]|[<>=!]=|->|=>|\+\+")]
    Symbol,
    End,
}

pub fn parse<'s>(file: &'s str, source: &'s str) -> Result<Program<'s>> {
    let mut parser = Parser { file, tokens: Vec::new(), next: 0, depth: 0 };
    let (mut at, mut scanned) = ((1, 1), 0);
    for (kind, span) in Kind::lexer(source).spanned().chain([(Ok(Kind::End), source.len()..source.len())]) {
        for c in source[scanned..span.start].chars() {
            at = if c == '\n' { (at.0 + 1, 1) } else { (at.0, at.1 + 1) };
        }
        scanned = span.start;
        let kind = kind.map_err(|()| crate::error(file, at, "this is no token"))?;
        parser.tokens.push((kind, Name { text: &source[span], at }));
    }
    parser.program()
}

struct Parser<'s> {
    file: &'s str,
    tokens: Vec<(Kind, Name<'s>)>,
    next: usize,
    depth: usize,
}

impl<'s> Parser<'s> {
    fn program(&mut self) -> Result<Program<'s>> {
        let mut program = Program::default();
        while self.tokens[self.next].0 != Kind::End {
            if self.eat("data") {
                let name = self.name()?;
                let variants = self.list("{", "}", |this| Ok((this.name()?, this.optional_list(Self::typed)?)))?;
                program.datas.push(Data { name, variants });
            } else if self.eat("class") {
                let (name, fields) = (self.name()?, self.list("(", ")", Self::typed)?);
                let deinit = self.eat("deinit").then(|| self.block()).transpose()?;
                program.classes.push(Class { name, fields, deinit });
            } else {
                self.expect("fn")?;
                program.functions.push((self.name()?, self.function()?));
            }
        }
        Ok(program)
    }

    fn function(&mut self) -> Result<Function<'s>> {
        let params = self.list("(", ")", Self::typed)?;
        Ok(Function { params, result: self.result()?, body: self.block()? })
    }

    fn result(&mut self) -> Result<Option<TypeName<'s>>> {
        self.eat("->").then(|| self.type_name()).transpose()
    }

    fn typed(&mut self) -> Result<Typed<'s>> {
        let name = self.name()?;
        self.expect(":")?;
        Ok((name, self.type_name()?))
    }

    fn type_name(&mut self) -> Result<TypeName<'s>> {
        if !self.eat("fn") {
            return self.name().map(TypeName::Named);
        }
        self.nested(|this| Ok(TypeName::Closure(this.list("(", ")", Self::type_name)?, this.result()?.map(Box::new))))
    }

    fn block(&mut self) -> Result<Expr<'s>> {
        let (at, mut statements) = (self.at(), Vec::new());
        self.expect("{")?;
        while !self.eat("}") {
            let statement = self.statement()?;
            let ends_in_block = self.tokens[self.next - 1].1.text == "}";
            if self.eat("}") {
                return Ok(expr(at, ExprKind::Block(statements, Some(statement))));
            }
            if !self.eat(";") && !ends_in_block {
                return Err(self.expected("`;`"));
            }
            statements.push(statement);
        }
        Ok(expr(at, ExprKind::Block(statements, None)))
    }

    fn statement(&mut self) -> Result<Expr<'s>> {
        let at = self.at();
        if self.eat("let") {
            let name = self.name()?;
            self.expect("=")?;
            return Ok(expr(at, ExprKind::Let(name, self.expr()?)));
        }
        let first = self.expr()?;
        Ok(if self.eat("=") { expr(at, ExprKind::Assign(first, self.expr()?)) } else { first })
    }

    fn expr(&mut self) -> Result<Expr<'s>> {
        self.binary(0)
    }

    /// An expression whose operators bind more tightly than `floor`.
    fn binary(&mut self, floor: u8) -> Result<Expr<'s>> {
        let first = self.nested(Self::primary)?;
        self.suffixes(first, floor)
    }

    fn suffixes(&mut self, left: Expr<'s>, floor: u8) -> Result<Expr<'s>> {
        let Name { text, at } = self.tokens[self.next].1;
        let operator = operator(text).filter(|&(_, precedence)| precedence > floor);
        if operator.is_none() && text != "(" && text != "." {
            return Ok(left);
        }
        self.nested(|this| {
            let longer = if let Some((operator, precedence)) = operator {
                this.next += 1;
                expr(at, ExprKind::Binary(operator, left, this.binary(precedence)?))
            } else if this.eat(".") {
                expr(at, ExprKind::Field(left, this.name()?))
            } else {
                expr(left.at, ExprKind::Call(left, this.list("(", ")", Self::expr)?))
            };
            this.suffixes(longer, floor)
        })
    }

    fn primary(&mut self) -> Result<Expr<'s>> {
        let (kind, token @ Name { text, at }) = self.tokens[self.next];
        if text == "{" {
            return self.block();
        }
        if kind == Kind::End || (kind == Kind::Symbol && text != "(") {
            return Err(self.expected("an expression"));
        }
        self.next += 1;
        let kind = match (kind, text) {
            (Kind::Number, _) => ExprKind::Int(text.parse().map_err(|why| crate::error(self.file, at, why))?),
            (Kind::String, _) => ExprKind::String(text.trim_matches('"')),
            (_, "true" | "false") => ExprKind::Bool(text == "true"),
            (_, "(") => return self.expr().and_then(|inner| self.expect(")").map(|()| inner)),
            (_, "while") => ExprKind::While(self.expr()?, self.block()?),
            (_, "match") => ExprKind::Match(self.expr()?, self.list("{", "}", Self::arm)?),
            (_, "if") => {
                let (condition, then) = (self.expr()?, self.block()?);
                let otherwise = self.eat("else").then(|| self.nested(Self::primary)).transpose()?;
                ExprKind::If(condition, then, otherwise.unwrap_or_else(|| expr(at, ExprKind::Block(Vec::new(), None))))
            }
            (_, "fn") => {
                let (start, function) = (self.next, self.function()?);
                ExprKind::Lambda(function, self.tokens[start..self.next].iter().map(|(_, it)| it.text).collect())
            }
            _ => ExprKind::Name(token),
        };
        Ok(expr(at, kind))
    }

    fn arm(&mut self) -> Result<Arm<'s>> {
        let (variant, bindings) = (self.name()?, self.optional_list(Self::name)?);
        self.expect("=>")?;
        Ok(Arm { variant, bindings, body: self.statement()? })
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(crate::error(self.file, self.at(), format!("this is nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn list<T>(&mut self, open: &str, close: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.expect(open)?;
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") {
                return self.expect(close).map(|()| items);
            }
        }
        Ok(items)
    }

    fn optional_list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.tokens[self.next].1.text == "(" { self.list("(", ")", item) } else { Ok(Vec::new()) }
    }

    fn name(&mut self) -> Result<Name<'s>> {
        let (Kind::Word, name) = self.tokens[self.next] else { return Err(self.expected("a name")) };
        self.next += 1;
        Ok(name)
    }

    fn eat(&mut self, text: &str) -> bool {
        let is_next = self.tokens[self.next].1.text == text;
        self.next += usize::from(is_next);
        is_next
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    fn expected(&self, what: &str) -> crate::Error {
        crate::error(self.file, self.at(), format!("expected {what}"))
    }

    fn at(&self) -> Position {
        self.tokens[self.next].1.at
    }
}

fn expr(at: Position, kind: ExprKind<'_>) -> Expr<'_> {
    Expr { kind: Box::new(kind), at }
}

/// An operator and how tightly it binds.
fn operator(text: &str) -> Option<(Operator, u8)> {
    use Operator::{Append, Arithmetic, Compare};
    Some(match text {
        "==" => (Compare(CompareOp::Eq), 1),
        "!=" => (Compare(CompareOp::Ne), 1),
        "<" => (Compare(CompareOp::Lt), 1),
        "<=" => (Compare(CompareOp::Le), 1),
        ">" => (Compare(CompareOp::Gt), 1),
        ">=" => (Compare(CompareOp::Ge), 1),
        "++" => (Append, 2),
        "+" => (Arithmetic(BinaryOp::Add), 2),
        "-" => (Arithmetic(BinaryOp::Sub), 2),
        "*" => (Arithmetic(BinaryOp::Mul), 3),
        "/" => (Arithmetic(BinaryOp::Div), 3),
        "%" => (Arithmetic(BinaryOp::Rem), 3),
        _ => return None,
    })
}
