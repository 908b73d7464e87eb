//! Evaluates an initializer over immutable values. Evaluation fails, with `None`, at an event, a trap, an object or a
//! mutable global, or when the fuel is exhausted.

use super::const_value::{CompoundKind, ConstValue, Fuel};
use crate::analysis::{Cfg, EdgeId};
use crate::ir::{Block, BlockData, Body, Constant, FuncId, GlobalId, Init, Inst, Module, Op, Place, PlaceData, Types};
use crate::ir::{ProgramPoint, Value, scalar};
use crate::ownership::LastUses;
use cranelift_entity::{EntityRef, SecondaryMap};
use smallvec::SmallVec;
use std::rc::Rc;

/// The fuel that each instruction of an initializer adds, so that straight-line initializers never exhaust it.
const FUEL_PER_INSTRUCTION: usize = 16;

type ConstValues = SmallVec<ConstValue, 4>;

#[derive(Clone, Default)]
enum GlobalState {
    #[default]
    Unevaluated,
    /// The evaluation is in progress, or has failed.
    Unavailable,
    Evaluated(ConstValue),
}

struct Frame<'a> {
    body: &'a Body,
    last_uses: Rc<LastUses>,
    values: Vec<Option<ConstValue>>,
    /// The instruction that runs next, or that waits for a callee.
    point: ProgramPoint,
    /// The global that the frame's result initializes.
    initialized_global: Option<GlobalId>,
}

pub(super) struct Evaluator<'a> {
    module: &'a Module,
    globals: SecondaryMap<GlobalId, GlobalState>,
    /// The frames that wait for a result.
    callers: Vec<Frame<'a>>,
    /// Whether each initializer's `FUEL_PER_INSTRUCTION` has been added to `fuel`.
    has_added_fuel: SecondaryMap<FuncId, bool>,
    last_uses: SecondaryMap<FuncId, Option<Rc<LastUses>>>,
    fuel: Fuel,
}

impl<'a> Evaluator<'a> {
    pub fn new(module: &'a Module, fuel: usize) -> Evaluator<'a> {
        Evaluator {
            module,
            globals: SecondaryMap::new(),
            callers: Vec::new(),
            has_added_fuel: SecondaryMap::new(),
            last_uses: SecondaryMap::new(),
            fuel: Fuel(fuel),
        }
    }

    /// Returns the initial value of `global`, if it can be evaluated and has at most `max_size` descendants.
    pub fn evaluate_global(&mut self, global: GlobalId, max_size: usize) -> Option<Constant> {
        if let GlobalState::Unevaluated = self.globals[global] {
            // An initializer that never terminates must leave fuel for the others.
            let reserved_fuel = self.fuel.0 / 4;
            self.fuel.0 -= reserved_fuel;
            self.callers.clear();
            if let Some(frame) = self.enter_initializer(global) {
                self.run_to_completion(frame);
            }
            self.fuel.0 += reserved_fuel;
        }
        let GlobalState::Evaluated(value) = &self.globals[global] else { return None };
        let decls = &self.module.decls;
        let size_limit = max_size.min(self.fuel.0);
        let mut conversion_fuel = Fuel(size_limit);
        let constant = value.to_constant(decls.globals[global].ty, decls, &mut conversion_fuel);
        self.fuel.consume(size_limit - conversion_fuel.0)?;
        constant
    }

    fn enter_initializer(&mut self, global: GlobalId) -> Option<Frame<'a>> {
        self.globals[global] = GlobalState::Unavailable;
        let Init::Initializer(initializer) = self.module.decls.globals[global].init else { return None };
        if !std::mem::replace(&mut self.has_added_fuel[initializer], true) {
            self.fuel.0 = self.fuel.0.saturating_add(FUEL_PER_INSTRUCTION * self.module.bodies[initializer].size());
        }
        self.enter_function(initializer, ConstValues::new(), Some(global))
    }

    fn enter_function(
        &mut self,
        func: FuncId,
        args: ConstValues,
        initialized_global: Option<GlobalId>,
    ) -> Option<Frame<'a>> {
        let body = &self.module.bodies[func];
        if body.blocks.is_empty() {
            return None;
        }
        self.fuel.consume(1 + body.values.len() / 4)?;
        let compute_last_uses = || Rc::new(LastUses::new(body, &Cfg::new(body), |value| body.is_tracked(value)));
        let last_uses = self.last_uses[func].get_or_insert_with(compute_last_uses).clone();
        let values = vec![None; body.values.len()];
        let mut frame =
            Frame { body, last_uses, values, point: ProgramPoint::at_start(Body::ENTRY), initialized_global };
        frame.enter_block(Body::ENTRY, args);
        Some(frame)
    }

    /// Runs `frame` and its callees until it returns, and records the value of each global that they initialize.
    fn run_to_completion(&mut self, mut frame: Frame<'a>) -> Option<()> {
        loop {
            let inst = frame.body.inst_at(frame.point);
            self.fuel.consume(1 + inst.args.len() / 4)?;
            let args = frame.read_values(&inst.args, &mut self.fuel)?;
            frame.drop_dead_values();
            match inst.op {
                Op::Call(_) | Op::CallClosure => {
                    let callee = self.enter_callee(inst.op, args, None)?;
                    self.callers.push(std::mem::replace(&mut frame, callee));
                }
                Op::Become(_) | Op::BecomeClosure => {
                    frame = self.enter_callee(inst.op, args, frame.initialized_global)?
                }
                Op::Load(place) | Op::Borrow(place) => self.load_global(&mut frame, place)?,
                Op::Br | Op::If | Op::Switch | Op::Match => {
                    let edge_index = choose_edge(&frame.body.blocks[frame.point.block], &args)?;
                    self.follow_edge(&mut frame, edge_index)?;
                }
                Op::Ret => {
                    if let Some(global) = frame.initialized_global {
                        self.globals[global] = GlobalState::Evaluated(args.first()?.clone());
                    }
                    let Some(caller) = self.callers.pop() else { return Some(()) };
                    frame = caller;
                    frame.complete_inst(args);
                }
                _ => {
                    let results = evaluate_inst(&self.module.decls.types, frame.body, inst, args, &mut self.fuel)?;
                    frame.complete_inst(results);
                }
            }
        }
    }

    /// Creates the frame of the function or closure that `op` calls with `args`.
    fn enter_callee(
        &mut self,
        op: Op,
        mut args: ConstValues,
        initialized_global: Option<GlobalId>,
    ) -> Option<Frame<'a>> {
        if let Some(func) = op.callee() {
            return self.enter_function(func, args, initialized_global);
        }
        let closure = args.remove(0);
        let closure = closure.as_compound()?;
        let CompoundKind::Closure(func) = closure.kind else { return None };
        self.enter_function(func, closure.children.iter().cloned().chain(args).collect(), initialized_global)
    }

    /// Completes the load of `place` in `frame`, or else suspends `frame` and replaces it with the global's
    /// initializer.
    fn load_global(&mut self, frame: &mut Frame<'a>, place: Place) -> Option<()> {
        let PlaceData::Global(id) = self.module.decls.places[place] else { return None };
        let global = &self.module.decls.globals[id];
        if !global.is_const {
            return None;
        }
        match (&self.globals[id], &global.init) {
            (_, Init::Constant(constant)) => {
                frame.complete_inst([ConstValue::from_constant(constant, &mut self.fuel)?].into())
            }
            (GlobalState::Evaluated(value), _) => frame.complete_inst([value.clone()].into()),
            (GlobalState::Unavailable, _) => return None,
            (GlobalState::Unevaluated, _) => {
                let initializer = self.enter_initializer(id)?;
                self.callers.push(std::mem::replace(frame, initializer));
            }
        }
        Some(())
    }

    fn follow_edge(&mut self, frame: &mut Frame<'a>, edge_index: usize) -> Option<()> {
        let id = EdgeId { from: frame.point.block, index: edge_index as u32 };
        let edge = id.get(frame.body);
        self.fuel.consume((edge.args.len() + frame.body.blocks[id.from].edges.len()) / 4)?;
        let args = frame.read_values(&edge.args, &mut self.fuel)?;
        for value in frame.last_uses.compute_dead_on_edge(frame.body, id).iter() {
            frame.values[value.index()] = None;
        }
        frame.enter_block(edge.to, args);
        Some(())
    }
}

impl Frame<'_> {
    fn read_values(&self, values: &[Value], fuel: &mut Fuel) -> Option<ConstValues> {
        let read_value = |&value: &Value| match self.body.constant(value) {
            Some(constant) => ConstValue::from_constant(constant, fuel),
            None => self.values[value.index()].clone(),
        };
        values.iter().map(read_value).collect()
    }

    /// Drops the operands whose last use is the current instruction, and its unused results, so that an update of one
    /// of them need not copy.
    fn drop_dead_values(&mut self) {
        for value in self.last_uses.get_dead_after_inst(self.point).iter() {
            self.values[value.index()] = None;
        }
    }

    fn enter_block(&mut self, block: Block, args: ConstValues) {
        for (&param, arg) in self.body.blocks[block].params.iter().zip(args) {
            let is_live = !self.body.is_tracked(param) || self.last_uses.is_live_at(block, param);
            self.values[param.index()] = is_live.then_some(arg);
        }
        self.point = ProgramPoint::at_start(block);
    }

    /// Binds the results of the current instruction to `results`, and advances to the next instruction.
    fn complete_inst(&mut self, results: ConstValues) {
        for (result, value) in self.body.inst_at(self.point).results.iter().zip(results) {
            self.values[result.index()] = Some(value);
        }
        self.drop_dead_values();
        self.point = self.point.next();
    }
}

/// Returns the index of the edge that the terminator of `block` takes, given its operands `args`.
fn choose_edge(block: &BlockData, args: &[ConstValue]) -> Option<usize> {
    match args.first() {
        None => Some(0),
        Some(ConstValue::Scalar(bits)) => block.find_taken_edge(*bits),
        Some(ConstValue::Compound(data)) => match data.kind {
            CompoundKind::Variant(variant) => block.find_taken_edge(variant.into()),
            CompoundKind::Array | CompoundKind::Closure(_) | CompoundKind::Erased(_) => None,
        },
    }
}

/// Returns the results of `inst`, which neither calls nor branches, given its operands `args`.
fn evaluate_inst(
    types: &Types,
    body: &Body,
    inst: &Inst,
    mut args: ConstValues,
    fuel: &mut Fuel,
) -> Option<ConstValues> {
    let get_operand_type = || body.ty(inst.args[0]);
    let get_result_type = || body.ty(inst.results[0]);
    if let Op::Make { variant, .. } | Op::View { variant } | Op::With { variant, .. } = inst.op
        && types.is_i63_variant(get_result_type(), variant)
        && let Some(ConstValue::Scalar(bits)) = args.last_mut()
    {
        *bits = scalar::wrap_to_i63(*bits);
    }
    let result = match (inst.op, &mut args[..]) {
        (Op::Destroy | Op::Keep | Op::Abandon, _) => return Some(ConstValues::new()),
        (Op::Const | Op::Copy, _) => return Some(args),

        (Op::Make { variant, .. } | Op::View { variant }, _) => {
            ConstValue::new(CompoundKind::Variant(variant), args.into_vec())?
        }
        (Op::Field { variant, field }, [data]) => {
            data.get_children(CompoundKind::Variant(variant))?[field as usize].clone()
        }
        (Op::Unpack { variant }, [data]) => return Some(data.get_children(CompoundKind::Variant(variant))?.into()),
        (Op::With { variant, field }, [data, added @ ..]) => {
            data.get_children_mut(CompoundKind::Variant(variant), added, fuel)?[field as usize] = added[0].clone();
            data.clone()
        }
        (Op::Closure { func, .. }, _) => ConstValue::new(CompoundKind::Closure(func), args.into_vec())?,
        (Op::Erase, _) => ConstValue::new(CompoundKind::Erased(get_operand_type()), args.into_vec())?,
        (Op::Is(ty), [any]) => ConstValue::Scalar(any.get_children(CompoundKind::Erased(ty)).is_some().into()),
        (Op::Cast | Op::Unwrap, [any]) => any.get_children(CompoundKind::Erased(get_result_type()))?[0].clone(),

        (Op::Array { .. }, _) => ConstValue::new(CompoundKind::Array, args.into_vec())?,
        (Op::Fill, [count, value]) => {
            fuel.consume(count.as_index()?)?;
            ConstValue::new(CompoundKind::Array, vec![value.clone(); count.as_index()?])?
        }
        (Op::Len, [array]) => ConstValue::Scalar(array.get_children(CompoundKind::Array)?.len() as u64),
        (Op::Get, [array, index]) => array.get_children(CompoundKind::Array)?.get(index.as_index()?)?.clone(),
        (Op::Set, [array, index, added @ ..]) => {
            *array.get_children_mut(CompoundKind::Array, added, fuel)?.get_mut(index.as_index()?)? = added[0].clone();
            array.clone()
        }
        (Op::Exchange, [array, index, added @ ..]) => {
            let element = array.get_children_mut(CompoundKind::Array, added, fuel)?.get_mut(index.as_index()?)?;
            let old_element = std::mem::replace(element, added[0].clone());
            return Some([array.clone(), old_element].into());
        }
        (Op::Reserve, [array, _]) => array.clone(),
        (Op::Push | Op::Append, [array, last @ ..]) => {
            let added = if inst.op == Op::Push { last } else { last[0].get_children(CompoundKind::Array)? };
            array.get_children_mut(CompoundKind::Array, added, fuel)?.extend_from_slice(added);
            array.clone()
        }
        (Op::Pop, [array]) => {
            let last = array.get_children_mut(CompoundKind::Array, &[], fuel)?.pop()?;
            return Some([array.clone(), last].into());
        }
        (Op::PopFront, [array]) => {
            fuel.consume(array.get_children(CompoundKind::Array)?.len())?;
            let elements = array.get_children_mut(CompoundKind::Array, &[], fuel)?;
            let first = elements.first()?.clone();
            elements.remove(0);
            return Some([array.clone(), first].into());
        }
        (Op::SwapElements, [array, left, right]) => {
            let (left, right) = (left.as_index()?, right.as_index()?);
            let elements = array.get_children_mut(CompoundKind::Array, &[], fuel)?;
            elements.get(left.max(right))?;
            elements.swap(left, right);
            array.clone()
        }
        (Op::Slice, [array, from, to]) => {
            let elements = array.get_children(CompoundKind::Array)?.get(from.as_index()?..to.as_index()?)?;
            fuel.consume(elements.len())?;
            ConstValue::new(CompoundKind::Array, elements.to_vec())?
        }

        (Op::Checked(op), [left, right]) => {
            let (wrapped, overflowed) =
                scalar::evaluate_checked(op, get_operand_type(), left.as_scalar()?, right.as_scalar()?);
            return Some([ConstValue::Scalar(wrapped), ConstValue::Scalar(overflowed.into())].into());
        }
        (Op::Compare(op), [left, right]) if let Some(element_type) = types.element(get_operand_type()) => {
            let get_elements = |array: &ConstValue| {
                array.get_children(CompoundKind::Array)?.iter().map(ConstValue::as_scalar).collect::<Option<Vec<u64>>>()
            };
            let (left, right) = (get_elements(left)?, get_elements(right)?);
            fuel.consume(left.len() + right.len())?;
            ConstValue::Scalar(scalar::evaluate_array_comparison(op, element_type, &left, &right).into())
        }
        (Op::Select, [condition, if_true, if_false]) => {
            if condition.as_scalar()? != 0 { if_true } else { if_false }.clone()
        }
        (op, operands @ [_, ..]) if inst.results.len() == 1 => {
            let operands: SmallVec<u64, 3> = operands.iter().map(ConstValue::as_scalar).collect::<Option<_>>()?;
            ConstValue::Scalar(scalar::evaluate(op, get_operand_type(), get_result_type(), &operands)?)
        }
        _ => return None,
    };
    // The bits of a computed NaN differ between machines.
    let is_nan = |bits: u64| get_result_type().is_float() && scalar::to_float(get_result_type(), bits).is_nan();
    if result.as_scalar().is_some_and(is_nan) { None } else { Some([result].into()) }
}
