//! Each value is defined once, and its definition dominates its uses.

use super::indices::create_malformed_error;
use crate::analysis::{Cfg, Dominators};
use crate::ir::{Body, Diagnostic, Inst, Pos, ProgramPoint, Value};
use cranelift_entity::EntityRef;
use std::cell::OnceCell;

/// The definition point of a value that has none.
const UNDEFINED: ProgramPoint = ProgramPoint::new(Body::ENTRY, u32::MAX as usize);

/// Returns the instruction or terminator at `point`.
pub(super) fn get_inst(body: &Body, point: ProgramPoint) -> &Inst {
    let block = &body.blocks[point.block];
    block.insts.get(point.index()).unwrap_or(&block.term)
}

/// Returns the source position of the block or instruction whose values are first available at `definition`.
fn get_definition_position(body: &Body, definition: ProgramPoint) -> Pos {
    definition.previous().map_or(body.blocks[definition.block].pos, |point| get_inst(body, point).pos)
}

/// The definition of each value of a body in SSA form, as the first point at which the value is available. Unlike
/// [`UseDef`](crate::analysis::UseDef), this does not assume that the body is valid.
pub(super) struct Definitions<'a> {
    pub body: &'a Body,
    pub cfg: &'a Cfg,
    points: Vec<ProgramPoint>,
    /// Computed on demand, since many bodies use only values of the same block or of the entry block.
    dominators: OnceCell<Dominators>,
}

impl<'a> Definitions<'a> {
    /// Checks `body`, which must be well typed.
    pub fn check(body: &'a Body, cfg: &'a Cfg) -> Result<Definitions<'a>, Diagnostic> {
        let mut definitions =
            Definitions { body, cfg, points: vec![UNDEFINED; body.values.len()], dominators: OnceCell::new() };
        for (block, data) in &body.blocks {
            if !cfg.is_reachable(block) {
                return Err(create_malformed_error(
                    data.pos,
                    format!("`{}` cannot be reached", body.show_block(block)),
                ));
            }
            definitions.define(&data.params, ProgramPoint::at_start(block))?;
            for (index, inst) in data.insts.iter().enumerate() {
                definitions.define(&inst.results, ProgramPoint::new(block, index).next())?;
            }
        }
        for (block, data) in &body.blocks {
            for (index, inst) in data.all_insts().enumerate() {
                definitions.check_uses(&inst.args, ProgramPoint::new(block, index))?;
            }
            for edge in &data.edges {
                definitions.check_uses(&edge.args, ProgramPoint::at_terminator(body, block))?;
            }
        }
        Ok(definitions)
    }

    /// Returns the first point at which `value`, which is not a constant, is available.
    pub fn get_point(&self, value: Value) -> ProgramPoint {
        self.points[value.index()]
    }

    /// Returns the instruction that defines `value`, or `None` if it is a parameter.
    pub fn get_defining_inst(&self, value: Value) -> Option<&'a Inst> {
        Some(get_inst(self.body, self.get_point(value).previous()?))
    }

    pub fn get_position(&self, value: Value) -> Pos {
        get_definition_position(self.body, self.get_point(value))
    }

    /// Returns whether every path to `point` defines `value`.
    #[inline]
    pub fn dominates(&self, value: Value, point: ProgramPoint) -> bool {
        let definition = self.get_point(value);
        if definition.block == point.block {
            return definition.index() <= point.index();
        }
        if definition.block == Body::ENTRY {
            return definition != UNDEFINED;
        }
        self.dominators.get_or_init(|| Dominators::new(self.body, self.cfg)).dominates(definition.block, point.block)
    }

    #[inline(always)]
    fn define(&mut self, values: &[Value], point: ProgramPoint) -> Result<(), Diagnostic> {
        for &value in values {
            let earlier = std::mem::replace(&mut self.points[value.index()], point);
            if earlier != UNDEFINED {
                let message = format!("`{}` is defined twice", self.body.show_value(value));
                return Err(Diagnostic::new("defined-twice", get_definition_position(self.body, point), message)
                    .label(get_definition_position(self.body, earlier), "also defined here")
                    .help("only an `auto fn` may assign a name again"));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn check_uses(&self, values: &[Value], point: ProgramPoint) -> Result<(), Diagnostic> {
        for &value in values {
            if !self.dominates(value, point) && !self.body.is_constant(value) {
                return Err(self.create_unavailable_error(value, point));
            }
        }
        Ok(())
    }

    #[cold]
    fn create_unavailable_error(&self, value: Value, point: ProgramPoint) -> Diagnostic {
        let (name, pos) = (self.body.show_value(value), get_inst(self.body, point).pos);
        if self.get_point(value) == UNDEFINED {
            return Diagnostic::new("undefined", pos, format!("`{name}` is used, but never defined"));
        }
        Diagnostic::new("not-dominated", pos, format!("`{name}` is not defined on every path to this use"))
            .label(self.get_position(value), "defined here")
            .label(pos, "some path gets here without passing the definition")
            .help("pass it as a block argument, or write an `auto fn` and assign it on every path")
    }
}
