//! A Lean program: its mono-phase LCNF, flattened into basic blocks.

use crate::primitive::Primitive;
use crate::runtime::ScalarPrimitive;
use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use petgraph::graph::{DiGraph, NodeIndex};
use rcopt::ir::Type;
use std::rc::Rc;

macro_rules! define_index_types {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(u32);
        entity_impl!($name);
    )*};
}
pub(crate) use define_index_types;

define_index_types!(FunctionId, InductiveId, Variable, BlockId);

pub struct Program {
    pub functions: PrimaryMap<FunctionId, Function>,
    pub inductives: PrimaryMap<InductiveId, Inductive>,
    /// Takes nothing but the IO world, and returns the exit status.
    pub entry: FunctionId,
}

pub struct Inductive {
    pub name: String,
    pub has_parameters: bool,
    pub constructors: Vec<Constructor>,
}

pub struct Constructor {
    pub name: String,
    pub fields: Vec<Field>,
}

pub struct Field {
    pub name: String,
    pub declared: DeclaredType,
}

/// The head of a type as Lean declares it. After an `unsafeCast` a value may have another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeclaredType {
    /// A type variable, a dependent type or an opaque one.
    Unknown,
    /// A type, a proof, `Unit` or the IO world.
    Erased,
    Scalar(Type),
    /// `Nat` or `Int`.
    Number,
    String,
    /// `ByteArray` or `FloatArray`, with the type of its elements.
    ScalarArray(Type),
    Array,
    Function,
    Data(InductiveId),
}

#[derive(Clone)]
pub struct Function {
    pub name: Rc<str>,
    /// The components of the name of the module that declares it.
    pub module: Rc<[String]>,
    /// Whether that module is in one of the libraries that come with Lean.
    pub is_in_library: bool,
    /// The line and column of its declaration.
    pub position: Option<(u32, u32)>,
    pub variables: PrimaryMap<Variable, VariableData>,
    /// A function with no parameters is a constant.
    pub parameters: Vec<Variable>,
    pub result: DeclaredType,
    /// Whether two calls may differ in their types.
    pub is_polymorphic: bool,
    /// Whether a call must run where it is written, even if its arguments are constants.
    pub is_never_extracted: bool,
    pub is_noinline: bool,
    pub kind: FunctionKind,
    pub body: Body,
}

/// Distinguishes the functions of Lean's library, and their specializations, that get special treatment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FunctionKind {
    Ordinary,
    /// It reports a panic. It is cold, and its IO creates no mutable object that outlives it.
    Panic,
    /// `unsafeBaseIO`, which runs an IO action without taking the world.
    UnsafeIo,
}

#[derive(Clone)]
pub struct VariableData {
    pub name: Option<Rc<str>>,
    pub declared: DeclaredType,
}

#[derive(Clone)]
pub enum Body {
    Code(Code),
    /// An extern that is yet to be resolved, with its C symbol if it has one.
    Extern(Option<String>),
    /// A constant that an [`Expression::Initialize`] sets.
    Initialized,
    Primitive(Primitive),
    ScalarPrimitive(ScalarPrimitive),
    /// The function of the runtime's `.rcir` files that has this name.
    Runtime(String),
    /// A C function on scalars, with this symbol.
    C(String),
}

#[derive(Clone, Default)]
pub struct Code {
    pub blocks: PrimaryMap<BlockId, Block>,
    /// The blocks in topological order. The first is the entry.
    pub order: Vec<BlockId>,
}

#[derive(Clone, Default)]
pub struct Block {
    pub parameters: Vec<Variable>,
    pub statements: Vec<(Variable, Expression)>,
    pub terminator: Terminator,
}

/// A variable, or `None` for an erased value.
pub type Argument = Option<Variable>;

#[derive(Clone)]
pub enum Expression {
    /// A `Nat`, in decimal.
    Number(Rc<str>),
    String(Rc<str>),
    Scalar(Type, u64),
    Construct {
        inductive: InductiveId,
        constructor: u32,
        fields: Vec<Argument>,
    },
    Field {
        inductive: InductiveId,
        constructor: u32,
        index: u32,
        subject: Argument,
    },
    /// With too few arguments this makes a closure, and with too many it applies the result to the rest.
    Call(FunctionId, Vec<Argument>),
    Apply(Argument, Vec<Argument>),
    /// Sets a [`Body::Initialized`] constant.
    Initialize(FunctionId, Argument),
}

#[derive(Clone, Default)]
pub enum Terminator {
    Jump(BlockId, Vec<Argument>),
    /// `arms` has a block for some constructors, by index. `inductive` is `None` for `Bool`.
    Cases {
        inductive: Option<InductiveId>,
        subject: Argument,
        arms: Vec<(u32, BlockId)>,
        default: Option<BlockId>,
    },
    Return(Argument),
    #[default]
    Unreachable,
}

impl Expression {
    pub fn iter_arguments_mut(&mut self) -> impl Iterator<Item = &mut Argument> {
        let (first, rest): (_, &mut [Argument]) = match self {
            Expression::Number(_) | Expression::String(_) | Expression::Scalar(..) => (None, &mut []),
            Expression::Construct { fields: arguments, .. } | Expression::Call(_, arguments) => (None, arguments),
            Expression::Field { subject, .. } | Expression::Initialize(_, subject) => (Some(subject), &mut []),
            Expression::Apply(callee, arguments) => (Some(callee), arguments),
        };
        first.into_iter().chain(rest)
    }
}

impl Terminator {
    pub fn get_arguments_mut(&mut self) -> &mut [Argument] {
        match self {
            Terminator::Jump(_, arguments) => arguments,
            Terminator::Cases { subject, .. } | Terminator::Return(subject) => std::slice::from_mut(subject),
            Terminator::Unreachable => &mut [],
        }
    }
}

impl Code {
    pub fn from_block(block: Block) -> Code {
        let mut code = Code::default();
        code.append_block(block);
        code
    }

    /// Adds `block` at the end of the order.
    pub fn append_block(&mut self, block: Block) -> BlockId {
        *self.order.push_mut(self.blocks.push(block))
    }
}

impl Function {
    /// Returns a function called `name` that has the module and position of this one, and no parameters or blocks yet.
    pub fn create_auxiliary(&self, name: &str) -> Function {
        Function {
            name: name.into(),
            module: self.module.clone(),
            is_in_library: self.is_in_library,
            position: self.position,
            variables: PrimaryMap::new(),
            parameters: Vec::new(),
            result: DeclaredType::Unknown,
            is_polymorphic: false,
            is_never_extracted: false,
            is_noinline: false,
            kind: FunctionKind::Ordinary,
            body: Body::Code(Code::default()),
        }
    }

    pub fn add_variable(&mut self, declared: DeclaredType) -> Variable {
        self.variables.push(VariableData { name: None, declared })
    }

    pub fn add_parameter(&mut self, declared: DeclaredType) -> Variable {
        let parameter = self.add_variable(declared);
        self.parameters.push(parameter);
        parameter
    }

    /// Replaces the body with `statements` and then a tail call of `callee`.
    pub fn delegate(
        &mut self,
        mut statements: Vec<(Variable, Expression)>,
        callee: FunctionId,
        arguments: Vec<Argument>,
    ) {
        let result = self.add_variable(DeclaredType::Unknown);
        statements.push((result, Expression::Call(callee, arguments)));
        let block = Block { parameters: Vec::new(), statements, terminator: Terminator::Return(Some(result)) };
        self.body = Body::Code(Code::from_block(block));
    }

    pub fn list_parameter_arguments(&self) -> Vec<Argument> {
        self.parameters.iter().copied().map(Some).collect()
    }

    pub fn iter_statements(&self) -> impl Iterator<Item = &(Variable, Expression)> {
        let code = if let Body::Code(code) = &self.body { Some(code) } else { None };
        code.into_iter().flat_map(|code| code.blocks.values()).flat_map(|block| &block.statements)
    }

    /// Returns each callee, and the number of its arguments, once for each call.
    pub fn iter_calls(&self) -> impl Iterator<Item = (FunctionId, usize)> {
        self.iter_statements().filter_map(|(_, expression)| match expression {
            Expression::Call(callee, arguments) => Some((*callee, arguments.len())),
            _ => None,
        })
    }
}

/// The strongly connected components of a call graph, with callees first.
pub struct Components {
    pub members: Vec<Vec<FunctionId>>,
    /// The index in `members` of each function's component.
    pub indices: SecondaryMap<FunctionId, usize>,
}

impl Program {
    /// Returns whether the program may give a value to another thread.
    pub fn is_threaded(&self) -> bool {
        self.functions.values().any(|function| matches!(function.body, Body::Primitive(Primitive::Share)))
    }

    /// Computes the components of the graph of the calls for which `is_edge(caller, callee)` holds.
    pub fn compute_components(&self, is_edge: impl Fn(FunctionId, FunctionId) -> bool) -> Components {
        let mut graph = DiGraph::<FunctionId, ()>::new();
        self.functions.keys().for_each(|id| _ = graph.add_node(id));
        for (caller, function) in &self.functions {
            for (callee, _) in function.iter_calls().filter(|&(callee, _)| is_edge(caller, callee)) {
                graph.add_edge(NodeIndex::from(caller.0), NodeIndex::from(callee.0), ());
            }
        }
        let to_functions = |nodes: Vec<NodeIndex>| nodes.into_iter().map(|node| graph[node]).collect();
        let members: Vec<Vec<FunctionId>> =
            petgraph::algo::kosaraju_scc(&graph).into_iter().map(to_functions).collect();
        let mut indices = SecondaryMap::new();
        for (index, component) in members.iter().enumerate() {
            component.iter().for_each(|&id| indices[id] = index);
        }
        Components { members, indices }
    }
}
