//! The intermediate representation: entities, types and instructions.
//!
//! A [`Module`] consists of its [`Decls`] (types, signatures, globals, sources) and one [`Body`] per function. They are
//! separate so that many bodies can be edited in parallel while all read the same declarations.

mod bodies;
mod body;
mod constant;
mod diagnostic;
pub(crate) mod display;
mod edit;
mod edit_buffer;
mod entities;
mod inst;
mod iterators;
mod module;
mod op;
mod op_table;
mod placeholder;
mod profile;
mod program_point;
mod remark;
mod revision;
pub(crate) mod scalar;
mod scalar_op;
mod semantics;
mod source;
mod types;
pub(crate) mod typing;
mod values;
mod workers;

pub use bodies::Bodies;
pub use body::{BlockData, Body, Edge, RcMode, ValueData};
pub use constant::Constant;
pub use diagnostic::{Blame, Diagnostic, Error, Label};
pub(crate) use display::{show_count, show_name, show_string, show_word};
pub use edit::Substitution;
pub use edit_buffer::EditBuffer;
pub use entities::{Block, FuncId, GlobalId, Name, Place, SourceName, Type, Value};
pub use inst::{Inst, Site};
pub use module::{Decls, Func, Global, Init, Linkage, Module, PlaceData, Purity};
pub use op::Op;
pub use profile::{InstReasons, InstRef, MAX_LINE_WIDTH, ProfileReasons, abbreviate_path};
pub use program_point::ProgramPoint;
pub use remark::{Reason, Remark, RemarkKind};
pub use revision::{Revision, Tracked};
pub use scalar_op::{BinaryOp, CompareOp, Conversion, UnaryOp};
pub use semantics::{Access, OperandRole, Traits};
pub use source::{Location, Origin, Pos, SourceFile, Sources};
pub use types::{ClassDef, DataDef, Field, ForeignDef, Param, Passing, Signature, TypeKind, Types, Variant};
pub use values::{IntoValues, Values};
pub use workers::Workers;

pub(crate) use body::{IndexKey, KeepHint, take_exact};
pub(crate) use module::Validity;
pub(crate) use semantics::{ResultRole, Syntax};
