//! Variables, which may be assigned many times.
//!
//! An assignment and a read are each a `copy`, as in the text of an `auto fn`. In an explicit function those copies are
//! taken out again once the body is in SSA form, so that a variable is only a name for a value.

use super::{FunctionBuilder, Result, Value};
use crate::ir::{self, Diagnostic, Inst, Op, Param, Type};

/// A name that may be assigned many times, always with one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variable(Value);

impl Variable {
    /// Its type.
    pub fn ty(self) -> Type {
        self.0.ty()
    }
}

impl FunctionBuilder<'_> {
    /// Declares a variable, which must be assigned on every path to a read.
    ///
    /// In an `auto fn` it holds a reference of its own. In an explicit function neither assigning nor reading counts,
    /// and where paths merge its value goes through a block parameter: an owned one if `param` is a [`Type`], and a
    /// borrowed one for [`Param::borrowed`].
    pub fn variable(&mut self, name: &str, param: impl Into<Param>) -> Result<Variable> {
        let param = param.into();
        self.module.check_types([param.ty])?;
        let id = self.add_value(param);
        self.body.values[id].name = self.body.add_name(name).into();
        self.assigned.insert(id);
        Ok(Variable(self.handle(id)))
    }

    /// Assigns `value` to `variable`. One that has no name yet takes the variable's, for messages.
    pub fn assign(&mut self, variable: Variable, value: Value) -> Result {
        let (target, source) = (self.variable_id(variable)?, self.value_id(value)?);
        if self.body.ty(target) != self.body.ty(source) {
            let show = |value| self.module.decls().show_type(self.body.ty(value));
            let (name, expected, found) = (self.body.show_value(target), show(target), show(source));
            let message = format!("`{name}` has type `{expected}`, so it cannot be assigned a `{found}`");
            return Err(self.error(Diagnostic::new("wrong-type", self.pos, message)));
        }
        self.insert(Inst::new(Op::Copy, [source], [target], self.pos))?;
        if self.body.values[source].name.is_none() && !self.body.is_constant(source) {
            self.body.values[source].name = self.body.values[target].name;
        }
        Ok(())
    }

    /// The value that a variable has here. Later assignments do not change it.
    pub fn read(&mut self, variable: Variable) -> Result<Value> {
        let source = self.variable_id(variable)?;
        let result = self.body.add_value_like(source);
        self.insert(Inst::new(Op::Copy, [source], [result], self.pos))?;
        self.assigned.insert(result);
        Ok(self.handle(result))
    }

    fn variable_id(&self, variable: Variable) -> Result<ir::Value> {
        self.value_id(variable.0)
            .ok()
            .filter(|&id| self.assigned.contains(id))
            .ok_or_else(|| self.create_foreign_handle_error("variable"))
    }
}
