//! Lowers expressions into an `auto` function. Nothing here copies, destroys or builds SSA form, and the builder finds
//! the type errors.

use crate::Result;
use crate::declare::{Globals, Item};
use crate::syntax::{Arm, Expr, ExprKind, Function, Name, Operator, Position};
use rcopt::builder::{Block, FunctionBuilder, ModuleBuilder, Value, Variable};
use rcopt::ir::{FuncId, Param, Place};

/// Gives a declared function its body.
pub fn define<'s>(
    module: &mut ModuleBuilder,
    globals: &Globals<'s>,
    func: FuncId,
    params: impl IntoIterator<Item = &'s str>,
    body: &Expr<'s>,
) -> Result<()> {
    let has_result = !module.decls().funcs[func].signature.results.is_empty();
    let mut lowering = Lowering { f: module.define_auto(func)?, globals, scope: Vec::new() };
    for (name, param) in params.into_iter().zip(lowering.f.params().to_vec()) {
        lowering.bind(name, param)?;
    }
    let result = lowering.expr(body)?;
    lowering.f.ret(has_result.then_some(result).as_slice())?;
    Ok(lowering.f.finish()?)
}

struct Lowering<'m, 's> {
    f: FunctionBuilder<'m>,
    globals: &'m Globals<'s>,
    /// The local variables, innermost last.
    scope: Vec<(&'s str, Variable)>,
}

/// Where the branches of an `if` or a `match` meet, and their value there, once one of them has told its type.
struct Join(Block, Option<Value>);

impl<'s> Lowering<'_, 's> {
    fn expr(&mut self, expr: &Expr<'s>) -> Result<Value> {
        self.move_to(expr.at);
        Ok(match &*expr.kind {
            &ExprKind::Int(value) => self.f.i64(value),
            &ExprKind::Bool(value) => self.f.bool(value),
            ExprKind::String(text) => self.f.string(text),
            &ExprKind::Name(name) => self.name(name)?,
            ExprKind::Binary(operator, left, right) => {
                let (left, right) = (self.expr(left)?, self.expr(right)?);
                self.move_to(expr.at);
                match *operator {
                    Operator::Arithmetic(op) => self.f.binary(op, left, right)?,
                    Operator::Compare(op) => self.f.compare(op, left, right)?,
                    Operator::Append => self.f.append(left, right)?,
                }
            }
            ExprKind::Call(callee, args) => self.call(callee, args)?,
            ExprKind::Field(object, name) => {
                let (object, field) = self.field(object, *name)?;
                self.f.load(object, field)?
            }
            ExprKind::Lambda(function, mentioned) => self.lambda(function, mentioned, expr.at)?,
            ExprKind::Block(statements, last) => self.scoped(|this| {
                statements.iter().try_for_each(|statement| this.expr(statement).map(|_| ()))?;
                if let Some(last) = last { this.expr(last) } else { this.unit() }
            })?,
            ExprKind::Let(name, value) => {
                let value = self.expr(value)?;
                self.bind(name.text, value)?;
                self.unit()?
            }
            ExprKind::Assign(target, value) => self.assign(target, value)?,
            ExprKind::If(condition, then, otherwise) => self.if_else(condition, then, otherwise)?,
            ExprKind::While(condition, body) => self.while_loop(condition, body)?,
            ExprKind::Match(subject, arms) => self.match_arms(subject, arms)?,
        })
    }

    fn name(&mut self, name: Name<'s>) -> Result<Value> {
        if let Some(variable) = self.local(name.text) {
            return Ok(self.f.read(variable)?);
        }
        match self.globals.items.get(name.text) {
            Some(&Item::Function(func)) => Ok(self.f.closure(func, &[])?),
            Some(&Item::Variant(variant)) => Ok(self.f.make(variant, &[])?),
            Some(Item::Class(_) | Item::Print) => Err(self.globals.error(name, "can only be called")),
            None => Err(self.globals.error(name, "is not defined")),
        }
    }

    fn call(&mut self, callee: &Expr<'s>, args: &[Expr<'s>]) -> Result<Value> {
        let item = match *callee.kind {
            ExprKind::Name(name) if self.local(name.text).is_none() => self.globals.items.get(name.text),
            _ => None,
        };
        let operands = item.is_none().then_some(callee).into_iter().chain(args);
        let operands = operands.map(|operand| self.expr(operand)).collect::<Result<Vec<_>>>()?;
        self.move_to(callee.at);
        let result = match item {
            Some(&Item::Function(func)) => self.f.call(func, &operands)?.pop(),
            Some(&Item::Variant(variant)) => Some(self.f.make(variant, &operands)?),
            Some(&Item::Class(class)) => Some(self.f.new_object(class, &operands)?),
            Some(Item::Print) => self.f.print(&operands).map(|()| None)?,
            None => self.f.call_closure(operands[0], &operands[1..])?.pop(),
        };
        result.map_or_else(|| self.unit(), Ok)
    }

    fn field(&mut self, object: &Expr<'s>, name: Name<'s>) -> Result<(Value, Place)> {
        let object = self.expr(object)?;
        self.move_to(name.at);
        let field = self.globals.fields.get(&(object.ty(), name.text));
        Ok((object, *field.ok_or_else(|| self.globals.error(name, "is no field of this value"))?))
    }

    fn assign(&mut self, target: &Expr<'s>, value: &Expr<'s>) -> Result<Value> {
        let value = self.expr(value)?;
        self.move_to(target.at);
        if let ExprKind::Field(object, name) = &*target.kind {
            let (object, field) = self.field(object, *name)?;
            self.f.store(object, field, value)?;
        } else if let ExprKind::Name(name) = *target.kind
            && let Some(variable) = self.local(name.text)
        {
            self.f.assign(variable, value)?;
        } else {
            return Err(crate::error(self.globals.file, target.at, "only a variable or a field can be assigned"));
        }
        self.unit()
    }

    /// A closure is a function of its own, whose first parameters are the variables that it captures, by value.
    fn lambda(&mut self, function: &Function<'s>, mentioned: &[&'s str], at: Position) -> Result<Value> {
        let is_captured = |&&(name, variable): &&_| mentioned.contains(&name) && self.local(name) == Some(variable);
        let captured: Vec<_> = self.scope.iter().filter(is_captured).copied().collect();
        let module = self.f.module();
        let mut signature = self.globals.signature_of(module, function)?;
        signature.params.splice(..0, captured.iter().map(|(_, variable)| Param::owned(variable.ty())));
        module.set_position(self.globals.file, at.0, at.1);
        let func = module.declare_function(&format!("lambda.{}.{}", at.0, at.1), signature)?;
        let names = captured.iter().map(|&(name, _)| name).chain(function.params.iter().map(|(name, _)| name.text));
        define(module, self.globals, func, names, &function.body)?;
        let captures = captured.iter().map(|&(_, variable)| self.f.read(variable));
        let captures = captures.collect::<std::result::Result<Vec<_>, _>>()?;
        Ok(self.f.closure(func, &captures)?)
    }

    fn while_loop(&mut self, condition: &Expr<'s>, body: &Expr<'s>) -> Result<Value> {
        let (test, again, done) = (self.f.block("test"), self.f.block("again"), self.f.block("done"));
        self.f.br(test)?;
        self.f.switch_to(test)?;
        let condition = self.expr(condition)?;
        self.f.branch(condition, again, done)?;
        self.f.switch_to(again)?;
        self.expr(body)?;
        self.f.br(test)?;
        self.f.switch_to(done)?;
        self.unit()
    }

    fn if_else(&mut self, condition: &Expr<'s>, then: &Expr<'s>, otherwise: &Expr<'s>) -> Result<Value> {
        let condition = self.expr(condition)?;
        let branches = [(self.f.block("then"), then), (self.f.block("else"), otherwise)];
        let mut join = Join(self.f.block("join"), None);
        self.f.branch(condition, branches[0].0, branches[1].0)?;
        for (block, body) in branches {
            self.f.switch_to(block)?;
            self.arrive(&mut join, body)?;
        }
        self.resume(join)
    }

    fn match_arms(&mut self, subject: &Expr<'s>, arms: &[Arm<'s>]) -> Result<Value> {
        let (subject, mut cases) = (self.expr(subject)?, Vec::new());
        for arm in arms {
            let Some(&Item::Variant(variant)) = self.globals.items.get(arm.variant.text) else {
                return Err(self.globals.error(arm.variant, "is no variant"));
            };
            cases.push((variant, self.f.block(arm.variant.text)));
        }
        let mut join = Join(self.f.block("join"), None);
        self.f.match_variant(subject, cases.iter().map(|&(variant, block)| (variant, block.into())), None)?;
        for (arm, (variant, block)) in arms.iter().zip(cases) {
            self.f.switch_to(block)?;
            self.scoped(|this| {
                for (name, index) in arm.bindings.iter().zip(0..) {
                    this.move_to(name.at);
                    let field = this.f.field(subject, variant, index)?;
                    this.bind(name.text, field)?;
                }
                this.arrive(&mut join, &arm.body)
            })?;
        }
        self.resume(join)
    }

    /// Ends one branch with the value of `body`.
    fn arrive(&mut self, Join(block, joined): &mut Join, body: &Expr<'s>) -> Result<()> {
        let value = self.expr(body)?;
        if joined.is_none() {
            *joined = Some(self.f.block_param(*block, value.ty())?);
        }
        Ok(self.f.br(block.with(&[value]))?)
    }

    fn resume(&mut self, Join(block, joined): Join) -> Result<Value> {
        self.f.switch_to(block)?;
        joined.map_or_else(|| self.unit(), Ok)
    }

    fn bind(&mut self, name: &'s str, value: Value) -> Result<()> {
        let variable = self.f.variable(name, value.ty())?;
        self.scope.push((name, variable));
        Ok(self.f.assign(variable, value)?)
    }

    fn local(&self, name: &str) -> Option<Variable> {
        self.scope.iter().rfind(|(known, _)| *known == name).map(|&(_, variable)| variable)
    }

    fn scoped<T>(&mut self, lower: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.scope.len();
        let lowered = lower(self);
        self.scope.truncate(outer);
        lowered
    }

    fn unit(&mut self) -> Result<Value> {
        Ok(self.f.make(self.globals.unit, &[])?)
    }

    fn move_to(&mut self, (line, column): Position) {
        self.f.set_position(self.globals.file, line, column);
    }
}
