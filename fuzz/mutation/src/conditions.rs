//! Finds the conditions in a source file, and puts a switch on each. Macro definitions and arguments are not parsed.

use std::ops::Range;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{BinOp, Expr};

/// The methods whose last argument is a closure that returns a condition, and the value that its mutant forces.
const PREDICATES: [(&str, bool); 8] = [
    ("filter", true),
    ("retain", true),
    ("take_while", true),
    ("all", true),
    ("is_some_and", true),
    ("is_none_or", true),
    ("any", false),
    ("skip_while", false),
];

/// An expression of type `bool`, and the value that its mutant forces.
pub struct Condition {
    pub line: usize,
    pub bytes: Range<usize>,
    pub forced: bool,
}

#[derive(Default)]
struct Finder(Vec<Condition>);

pub fn find(source: &str) -> syn::Result<Vec<Condition>> {
    let mut finder = Finder::default();
    finder.visit_file(&syn::parse_file(source)?);
    Ok(finder.0)
}

/// Wraps each condition in a call of the switch. They are numbered from `first`.
pub fn instrument(source: &str, conditions: &[Condition], first: usize) -> String {
    let mut insertions = Vec::new();
    for (number, Condition { bytes, forced, .. }) in (first..).zip(conditions) {
        insertions.push((bytes.start, !bytes.end, format!("crate::mutation::switch({number}, {forced}, ")));
        insertions.push((bytes.end, 0, ")".to_owned()));
    }
    insertions.sort();
    let mut text = source.to_owned();
    insertions.iter().rev().for_each(|(at, _, inserted)| text.insert_str(*at, inserted));
    text
}

impl Finder {
    /// Adds an expression unless it binds names, or its parts are added instead.
    fn add(&mut self, expr: &Expr, forced: bool) {
        match expr {
            Expr::Let(_) | Expr::Block(_) => {}
            Expr::Paren(inner) => self.add(&inner.expr, forced),
            Expr::Binary(binary) if matches!(binary.op, BinOp::And(_) | BinOp::Or(_)) => {}
            _ => self.0.push(Condition { line: expr.span().start().line, bytes: expr.span().byte_range(), forced }),
        }
    }
}

impl Visit<'_> for Finder {
    fn visit_expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Binary(binary) if matches!(binary.op, BinOp::And(_) | BinOp::Or(_)) => {
                let forced = matches!(binary.op, BinOp::And(_));
                [&binary.left, &binary.right].into_iter().for_each(|operand| self.add(operand, forced));
            }
            Expr::If(branch) => self.add(&branch.cond, false),
            Expr::MethodCall(call) if call.method == "then" || call.method == "then_some" => {
                self.add(&call.receiver, true)
            }
            Expr::MethodCall(call) => {
                let forced = PREDICATES.iter().find(|(name, _)| call.method == name).map(|&(_, forced)| forced);
                if let (Some(forced), Some(Expr::Closure(closure))) = (forced, call.args.last()) {
                    self.add(&closure.body, forced);
                }
            }
            _ => {}
        }
        visit::visit_expr(self, expr);
    }

    fn visit_pat_guard(&mut self, pattern: &syn::PatGuard) {
        self.add(&pattern.guard, true);
        visit::visit_pat_guard(self, pattern);
    }

    /// Skips inline modules, which hold tests.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    // The switch cannot be called in a const context, so the visitors below skip those.
    fn visit_item_const(&mut self, _: &syn::ItemConst) {}

    fn visit_item_static(&mut self, _: &syn::ItemStatic) {}

    fn visit_impl_item_const(&mut self, _: &syn::ImplItemConst) {}

    fn visit_expr_const(&mut self, _: &syn::ExprConst) {}

    fn visit_item_fn(&mut self, function: &syn::ItemFn) {
        if function.sig.constness.is_none() {
            visit::visit_item_fn(self, function);
        }
    }

    fn visit_impl_item_fn(&mut self, function: &syn::ImplItemFn) {
        if function.sig.constness.is_none() {
            visit::visit_impl_item_fn(self, function);
        }
    }
}
