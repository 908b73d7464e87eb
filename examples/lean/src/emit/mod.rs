//! Builds the module: one `auto fn` for each class of equivalent instances, and the helpers that those need.

mod arrays;
mod body;
mod closures;
mod coercion;
mod placeholders;
mod primitives;
mod references;
mod types;

use crate::inference::{Class, InstanceId, Slot, TailCycles, Term, Typing};
use crate::primitive::ReferenceOperation;
use crate::program::{Body, DeclaredType, Function, FunctionKind, Program};
use crate::runtime::{RuntimeTypes, call_runtime, compute_in_runtime};
use rcopt::builder::{Block, FunctionBuilder, ModuleBuilder, Result, Value};
use rcopt::ir::{FuncId, GlobalId, Init, Param, Purity, Signature, Type};
use rustc_hash::{FxHashMap, FxHashSet};

/// The path of each module's source file, by the components of its name.
pub type SourceFiles<'a> = FxHashMap<&'a [String], String>;

/// A value, and the slot whose representation it has. It has no value if it is erased or the slot is empty.
#[derive(Clone, Copy)]
struct Operand {
    value: Option<Value>,
    slot: Slot,
}

impl Operand {
    const ERASED: Operand = Operand { value: None, slot: Slot::ERASED };

    fn new(value: Value, slot: Slot) -> Operand {
        Operand { value: Some(value), slot }
    }
}

/// A function that has been declared, and is yet to be defined.
enum Job {
    Instance(InstanceId),
    Adapter(closures::Adapter),
    Cast { source: Slot, target: Term },
    CastFallback { source: Slot, target: Term },
    Conversion { source: Term, target: Term },
    Placeholder(Slot),
    PlaceholderClosure(Term),
    LockedAccess(Term, ReferenceOperation),
}

/// What a function is for. Equal keys give the same function.
#[derive(PartialEq, Eq, Hash)]
enum FunctionKey {
    Instance(Class),
    Adapter(Vec<Class>),
    Cast(Class, Class),
    CastFallback(Class, Class),
    Conversion(Class, Class),
    Placeholder(Class),
    PlaceholderClosure(Class),
    LockedAccess(Class, ReferenceOperation),
}

/// The names in one namespace.
#[derive(Default)]
struct Names {
    used: FxHashSet<String>,
    counts: FxHashMap<String, usize>,
}

impl Names {
    /// Returns `name`, with a number after it if it is in use.
    fn create_unique(&mut self, name: &str) -> String {
        let mut unique = name.to_owned();
        while !self.used.insert(unique.clone()) {
            let count = self.counts.entry(name.to_owned()).or_insert(1);
            *count += 1;
            unique = format!("{name}.{count}");
        }
        unique
    }
}

struct Emitter<'a> {
    program: &'a Program,
    tail_cycles: TailCycles,
    typing: &'a Typing<'a>,
    runtime_types: RuntimeTypes,
    source_files: &'a SourceFiles<'a>,
    types: types::TypeCache,
    /// For each class of data terms, a constructor whose fields all have placeholders.
    placeholder_constructors: FxHashMap<Class, u32>,
    functions: FxHashMap<FunctionKey, FuncId>,
    globals: FxHashMap<Class, GlobalId>,
    c_functions: FxHashMap<&'a str, FuncId>,
    item_names: Names,
    /// Each job has the function whose source position it takes.
    jobs: Vec<(FuncId, Job, &'a Function)>,
    current: &'a Function,
}

/// Adds the typed program to `module`, which has the runtime.
pub fn emit_program(
    module: &mut ModuleBuilder,
    typing: &Typing,
    runtime_types: RuntimeTypes,
    source_files: &SourceFiles,
) -> Result {
    let program = typing.graph.program;
    let mut emitter = Emitter {
        program,
        tail_cycles: TailCycles::new(typing),
        typing,
        runtime_types,
        source_files,
        types: types::TypeCache::new(module)?,
        placeholder_constructors: FxHashMap::default(),
        functions: FxHashMap::default(),
        globals: FxHashMap::default(),
        c_functions: FxHashMap::default(),
        item_names: Names::default(),
        jobs: Vec::new(),
        current: &program.functions[program.entry],
    };
    emitter.declare_c_functions(module)?;
    let decls = module.decls();
    let names = decls.funcs.values().map(|func| &func.name).chain(decls.globals.values().map(|global| &global.name));
    emitter.item_names.used.extend(names.cloned());
    emitter.define_main(module)?;
    while let Some((func, job, function)) = emitter.jobs.pop() {
        emitter.current = function;
        let mut f = module.define_auto(func)?;
        emitter.run_job(&mut f, job)?;
        f.finish()?;
    }
    Ok(())
}

/// Ends the current block with a branch on `condition`, continues where it holds, and returns the other block.
fn continue_if(f: &mut FunctionBuilder, condition: Value) -> Result<Block> {
    let (then, otherwise) = (f.block("then"), f.block("else"));
    f.branch(condition, then, otherwise)?;
    f.switch_to(then)?;
    Ok(otherwise)
}

impl<'a> Emitter<'a> {
    fn declare_c_functions(&mut self, module: &mut ModuleBuilder) -> Result {
        for function in self.program.functions.values() {
            let Body::C(symbol) = &function.body else { continue };
            if self.c_functions.contains_key(symbol.as_str()) {
                continue;
            }
            let to_parameter = |declared| match declared {
                DeclaredType::Scalar(ty) if ty.is_int() => Some(Param::unsigned(ty)),
                DeclaredType::Scalar(ty) => Some(Param::owned(ty)),
                _ => None,
            };
            let parameters = function.parameters.iter().filter_map(|&it| to_parameter(function.variables[it].declared));
            let signature = Signature::new(parameters, to_parameter(function.result).map(|result| result.ty));
            // Those of Lean's libraries are libm's.
            let purity = if function.is_in_library { Purity::Pure } else { Purity::Opaque };
            let declared = module.find_function(symbol).filter(|&func| !module.decls().funcs[func].is_defined());
            let func = declared.map_or_else(|| module.declare_extern(symbol, signature, purity), Ok)?;
            self.c_functions.insert(symbol, func);
        }
        Ok(())
    }

    fn define_main(&mut self, module: &mut ModuleBuilder) -> Result {
        self.item_names.create_unique("main");
        let entry = self.get_instance_function(module, self.typing.entry)?;
        let main = module.declare_function("main", Signature::new([], [Type::I32]))?;
        let mut f = module.define_auto(main)?;
        let status = f.call(entry, &[])?;
        f.ret(&status)?;
        f.finish()
    }

    fn run_job(&mut self, f: &mut FunctionBuilder, job: Job) -> Result {
        match job {
            Job::Instance(instance) => self.emit_body(f, instance),
            Job::Adapter(adapter) => self.emit_adapter(f, &adapter),
            Job::Cast { source, target } => self.emit_cast(f, source, target),
            Job::CastFallback { source, target } => self.emit_cast_fallback(f, source, target),
            Job::Conversion { source, target } => self.emit_conversion(f, source, target),
            Job::Placeholder(slot) => self.emit_return(f, Operand::ERASED, slot, false),
            Job::PlaceholderClosure(term) => {
                let (_, result) = self.typing.get_signature(term, self.typing.get_arity(term));
                self.emit_return(f, Operand::ERASED, result, false)
            }
            Job::LockedAccess(term, operation) => self.emit_locked_access(f, term, operation),
        }
    }

    /// Returns the function for `key`. The first request declares it, and queues `job` to define it.
    fn get_function(
        &mut self,
        module: &mut ModuleBuilder,
        key: FunctionKey,
        name: &str,
        signature: Signature,
        job: Job,
    ) -> Result<FuncId> {
        if let Some(&func) = self.functions.get(&key) {
            return Ok(func);
        }
        let function = match job {
            Job::Instance(instance) => self.get_source_function(instance),
            _ => self.current,
        };
        let (line, column) = function.position.unwrap_or((1, 1));
        module.set_position(&self.source_files[&*function.module], line, column);
        let func = module.declare_function(&self.item_names.create_unique(name), signature)?;
        self.functions.insert(key, func);
        self.jobs.push((func, job, function));
        Ok(func)
    }

    fn get_source_function(&self, instance: InstanceId) -> &'a Function {
        &self.program.functions[self.typing.instances[instance].function]
    }

    /// Returns the function of an instance that has code. That of a constant is its initializer.
    fn get_instance_function(&mut self, module: &mut ModuleBuilder, id: InstanceId) -> Result<FuncId> {
        let key = FunctionKey::Instance(self.typing.get_instance_class(id));
        let (instance, function) = (&self.typing.instances[id], self.get_source_function(id));
        let signature = self.create_signature(module, &instance.parameters, instance.result)?;
        let suffix = if function.parameters.is_empty() { ".init" } else { "" };
        let func =
            self.get_function(module, key, &format!("{}{suffix}", function.name), signature, Job::Instance(id))?;
        if function.kind == FunctionKind::Panic {
            module.set_cold(func)?;
        } else if function.is_noinline {
            module.set_noinline(func)?;
        }
        Ok(func)
    }

    /// Returns the global of a constant, unless that is erased.
    fn get_global(&mut self, module: &mut ModuleBuilder, id: InstanceId) -> Result<Option<GlobalId>> {
        let (class, slot) = (self.typing.get_instance_class(id), self.typing.instances[id].result);
        let Some(ty) = self.get_slot_type(module, slot)? else { return Ok(None) };
        if let Some(&global) = self.globals.get(&class) {
            return Ok(Some(global));
        }
        let function = self.get_source_function(id);
        let name = self.item_names.create_unique(&function.name);
        let global = if matches!(function.body, Body::Initialized) {
            let initializer = self.get_placeholder_function(module, slot)?;
            module.declare_global(&name, ty, Init::Initializer(initializer))?
        } else {
            let initializer = self.get_instance_function(module, id)?;
            module.declare_const(&name, ty, Init::Initializer(initializer))?
        };
        self.globals.insert(class, global);
        Ok(Some(global))
    }
}
