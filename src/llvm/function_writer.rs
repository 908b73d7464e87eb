//! Writes the text of one LLVM function: its values, instructions and basic blocks.

use super::helper::Helper;
use super::plan::Plan;
use crate::analysis::shape::Slot;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use std::fmt::{self, Arguments, Display, Write};

/// Appends an instruction that has no result.
macro_rules! emit {
    ($writer:expr, $($text:tt)*) => { $writer.write_line(format_args!($($text)*)) };
}
/// Appends an instruction, and returns its result, whose type is `$slot`.
macro_rules! emit_value {
    ($writer:expr, $slot:expr, $($text:tt)*) => { $writer.emit_value($slot, format_args!($($text)*)) };
}
pub(super) use {emit, emit_value};

/// The size of a pointer on the widest target.
const MAX_POINTER_BYTES: u32 = 8;

/// The runtime's `alwaysinline` functions that have several basic blocks, and that only hot code inlines.
const LARGE_INLINE_FUNCTIONS: [&str; 6] =
    ["@rc.alloc", "@rc.free", "@rc.retain.shared", "@rc.release.shared", "@rc.small.make", "@rc.small.make.word"];

/// One machine scalar as an operand. It displays with its type, or without under `{:#}`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Val {
    pub slot: Slot,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Register(u32),
    /// A literal, zero-extended from the slot's width.
    Bits(u64),
    /// The address of the constant allocation numbered `index`, plus the pointer tag `tag`.
    Static {
        index: u32,
        tag: u32,
    },
    Function(Helper),
    /// The bits of a trap site. It is the only operand that is written as `u0x...`, by which `units` recognizes it.
    Site(u64),
}

pub type Vals = SmallVec<Val, 2>;

impl Val {
    pub const NULL: Val = Val::bits(Slot::Ptr, 0);
    pub const TRUE: Val = Val::bits(Slot::Bool, 1);
    pub const FALSE: Val = Val::bits(Slot::Bool, 0);

    pub const fn bits(slot: Slot, bits: u64) -> Val {
        Val { slot, source: Source::Bits(bits) }
    }

    pub fn i32(bits: u32) -> Val {
        Val::bits(Slot::I32, bits.into())
    }

    pub fn i64(bits: impl Into<u64>) -> Val {
        Val::bits(Slot::I64, bits.into())
    }

    /// Writes the operand without its type. This avoids a formatter if `f` is a `String`.
    pub fn write_bare(self, f: &mut impl Write) -> fmt::Result {
        match (self.source, self.slot) {
            (Source::Register(number), _) => {
                f.write_str("%v")?;
                f.write_str(itoa::Buffer::new().format(number))
            }
            (Source::Bits(0), Slot::Ptr) => f.write_str("null"),
            (Source::Bits(bits), Slot::Ptr) => write!(f, "inttoptr (i64 {} to ptr)", bits as i64),
            (Source::Bits(bits), Slot::F32) => write!(f, "bitcast (i32 {bits} to float)"),
            (Source::Bits(bits), Slot::F64) => write!(f, "0x{bits:016X}"),
            (Source::Bits(bits), _) => f.write_str(itoa::Buffer::new().format(bits as i64)),
            (Source::Static { index, tag: 0 }, Slot::Ptr) => write!(f, "@rc.constant.{index}"),
            (Source::Static { index, tag }, Slot::Ptr) => {
                write!(f, "getelementptr (i8, ptr @rc.constant.{index}, i32 {tag})")
            }
            (Source::Static { .. }, _) => write!(f, "ptrtoint ({} to i64)", Val { slot: Slot::Ptr, ..self }),
            (Source::Function(helper), _) => write!(f, "{helper}"),
            (Source::Site(bits), _) => write!(f, "u0x{bits:X}"),
        }
    }
}

pub fn type_name(slot: Slot) -> &'static str {
    match slot {
        Slot::Bool => "i1",
        Slot::I8 => "i8",
        Slot::I16 => "i16",
        Slot::I32 => "i32",
        Slot::I64 => "i64",
        Slot::F32 => "float",
        Slot::F64 => "double",
        Slot::Ptr => "ptr",
    }
}

impl Display for Val {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !f.alternate() {
            f.write_str(type_name(self.slot))?;
            f.write_char(' ')?;
        }
        self.write_bare(f)
    }
}

/// Displays `items`, separated by commas.
pub fn join_with_commas<T: Display>(items: impl IntoIterator<Item = T> + Clone) -> impl Display {
    fmt::from_fn(move |f| {
        for (index, item) in items.clone().into_iter().enumerate() {
            write!(f, "{}{item}", if index > 0 { ", " } else { "" })?;
        }
        Ok(())
    })
}

/// Displays the return type of a function that returns `slots`.
pub fn format_result_type(slots: &[Slot]) -> impl Display {
    fmt::from_fn(move |f| match slots {
        [] => f.write_str("void"),
        [only] => f.write_str(type_name(*only)),
        _ => write!(f, "{{{}}}", join_with_commas(slots.iter().map(|&slot| type_name(slot)))),
    })
}

/// Displays `bytes` as the contents of an LLVM string literal.
pub fn escape_bytes(bytes: &[u8]) -> impl Display {
    fmt::from_fn(move |f| {
        for &byte in bytes {
            match byte {
                b' '..=b'~' if byte != b'"' && byte != b'\\' => f.write_char(byte as char)?,
                _ => write!(f, "\\{byte:02X}")?,
            }
        }
        Ok(())
    })
}

/// Returns the definition of the global `name`, which holds `text` and a terminating NUL.
pub fn define_c_string(name: impl Display, text: &str) -> String {
    let length = text.len() + 1;
    let text = escape_bytes(text.as_bytes());
    format!("{name} = private unnamed_addr constant [{length} x i8] c\"{text}\\00\"\n")
}

/// A basic block. It displays as an operand, without the word `label`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(pub u32);

impl Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("%b")?;
        f.write_str(itoa::Buffer::new().format(self.0))
    }
}

/// The probability that a condition is true. `runtime/prelude.ll` defines the branch weights.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BranchProbability {
    Even,
    Likely,
    VeryLikely,
    Unlikely,
    /// Less certain than `Likely`. It chooses the fall-through path, and leaves the other one warm.
    Probable,
}

/// An inlining policy. Each discriminant is the number of an attribute group in `runtime/prelude.ll`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inlining {
    Heuristic = 0,
    Always = 1,
    Never = 2,
}

/// An item that a function references, and that the module must therefore define or declare.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Dependency {
    Helper(Helper),
    /// An item of the runtime.
    Runtime(&'static str),
    /// The declaration of an intrinsic, or a global that is defined in one line.
    Declaration(String),
    /// The symbol of a function whose signature LLVM must not change.
    PreservedSignature(String),
    /// The name of a source file, for traps.
    File(u32),
    /// The profile counters of a file number and a line number.
    Line(u32, u32),
}

/// A function being written.
pub struct FunctionWriter<'left> {
    pub plan: &'left Plan<'left>,
    pub text: String,
    /// The `alloca` instructions, which begin the entry block.
    pub allocas: String,
    pub dependencies: FxHashSet<Dependency>,
    /// The basic block being written, or `None` after a terminator.
    pub current_block: Option<Label>,
    /// The text that is appended to each instruction: its debug location, if any.
    pub debug_suffix: String,
    /// The stack address of the cell cache, while the instruction being lowered uses it.
    pub cell_cache: Option<Val>,
    /// Whether the code being written is not hot, and so calls what hot code would inline.
    pub optimizes_for_size: bool,
    /// Whether any block of the function is hot. The others then probably run often too.
    pub has_hot_code: bool,
    /// Whether a dominating instruction has made the check of the instruction being lowered: that a `const` is
    /// initialized, or that a cast succeeds.
    pub is_check_redundant: bool,
    /// The stack memory through which calls return their results, for each number of words.
    pub result_buffers: Vec<(usize, Val)>,
    /// The number of registers and labels that have been created.
    name_count: u32,
}

impl<'left> FunctionWriter<'left> {
    pub const ENTRY: Label = Label(0);

    pub fn new(plan: &'left Plan<'left>) -> FunctionWriter<'left> {
        FunctionWriter {
            plan,
            text: String::new(),
            allocas: String::new(),
            dependencies: FxHashSet::default(),
            current_block: Some(FunctionWriter::ENTRY),
            debug_suffix: String::new(),
            cell_cache: None,
            optimizes_for_size: false,
            has_hot_code: false,
            is_check_redundant: false,
            result_buffers: Vec::new(),
            name_count: 0,
        }
    }

    /// Returns the complete definition. `header` is the text between `define` and the opening brace.
    pub fn finish_definition(&mut self, header: Arguments) -> String {
        let mut definition = std::mem::take(&mut self.text);
        definition.insert_str(0, &format!("define {header} {{\nb0:\n{}", self.allocas));
        definition.push_str("}\n");
        definition
    }

    /// Displays the attributes of the function being written.
    pub fn format_attributes(&self, inlining: Inlining) -> impl Display + use<> {
        let size_attributes = match self.optimizes_for_size {
            true => " optsize",
            false if inlining == Inlining::Heuristic && self.plan.hotness.is_compact => " inlinehint",
            false => "",
        };
        fmt::from_fn(move |f| write!(f, "#{}{size_attributes}", inlining as u8))
    }

    pub fn write_line(&mut self, text: Arguments) {
        self.text.push(' ');
        _ = self.text.write_fmt(text);
        self.text.push_str(&self.debug_suffix);
        self.text.push('\n');
    }

    pub fn create_register(&mut self, slot: Slot) -> Val {
        self.name_count += 1;
        Val { slot, source: Source::Register(self.name_count) }
    }

    pub fn create_registers(&mut self, slots: &[Slot]) -> Vals {
        slots.iter().map(|&slot| self.create_register(slot)).collect()
    }

    pub fn emit_value(&mut self, slot: Slot, text: Arguments) -> Val {
        let result = self.create_register(slot);
        emit!(self, "{result:#} = {text}");
        result
    }

    /// Allocates `size` bytes in the stack frame, and returns their address in the default address space.
    pub fn emit_alloca(&mut self, size: u32, align: u32) -> Val {
        let address_space = self.plan.options.target.get_stack_address_space();
        let result = self.create_register(Slot::Ptr);
        _ = match address_space {
            0 => writeln!(self.allocas, " {result:#} = alloca [{size} x i8], align {align}"),
            _ => writeln!(
                self.allocas,
                " {result:#}.own = alloca [{size} x i8], align {align}, addrspace({address_space})\n \
                 {result:#} = addrspacecast ptr addrspace({address_space}) {result:#}.own to ptr"
            ),
        };
        result
    }

    /// Emits a call that begins with `prefix`, such as `musttail call tailcc`. Returns one operand for each of
    /// `results`.
    pub fn emit_call(&mut self, prefix: &str, callee: impl Display, args: &[Val], results: &[Slot]) -> Vals {
        self.emit_call_text(
            format_args!("{prefix} {} {callee}({})", format_result_type(results), join_with_commas(args)),
            results,
        )
    }

    /// Emits a call of a helper or a runtime function, which LLVM may not inline unless `may_inline`.
    fn emit_internal_call(&mut self, callee: impl Display, may_inline: bool, args: &[Val], results: &[Slot]) -> Vals {
        let attributes = if may_inline { "" } else { " noinline" };
        self.emit_call_text(
            format_args!("call {} {callee}({}){attributes}", format_result_type(results), join_with_commas(args)),
            results,
        )
    }

    /// Appends the instruction `call`. Returns one operand for each of `results`.
    pub fn emit_call_text(&mut self, call: Arguments, results: &[Slot]) -> Vals {
        if results.is_empty() {
            self.write_line(call);
            return Vals::new();
        }
        let returned = self.emit_value(results[0], call);
        if results.len() == 1 { [returned].into_iter().collect() } else { self.extract_members(returned, results) }
    }

    /// Returns the members of `aggregate`, a structure of `slots`.
    pub fn extract_members(&mut self, aggregate: Val, slots: &[Slot]) -> Vals {
        let ty = format_result_type(slots);
        slots
            .iter()
            .enumerate()
            .map(|(index, &slot)| emit_value!(self, slot, "extractvalue {ty} {aggregate:#}, {index}"))
            .collect()
    }

    pub fn call_helper(&mut self, helper: Helper, args: &[Val], results: &[Slot]) -> Vals {
        self.dependencies.insert(Dependency::Helper(helper));
        self.emit_internal_call(helper, !self.optimizes_for_size, args, results)
    }

    pub fn get_helper_address(&mut self, helper: Helper) -> Val {
        self.dependencies.insert(Dependency::Helper(helper));
        Val { slot: Slot::Ptr, source: Source::Function(helper) }
    }

    fn emit_runtime_call(&mut self, name: &'static str, args: &[Val], results: &[Slot]) -> Vals {
        self.dependencies.insert(Dependency::Runtime(name));
        let may_inline = !self.optimizes_for_size || !LARGE_INLINE_FUNCTIONS.contains(&name);
        self.emit_internal_call(name, may_inline, args, results)
    }

    /// Calls the runtime function `name`, which has no result.
    pub fn call_runtime(&mut self, name: &'static str, args: &[Val]) {
        self.emit_runtime_call(name, args, &[]);
    }

    /// Calls the runtime function `name`, and returns its result.
    pub fn call_runtime_for_value(&mut self, name: &'static str, args: &[Val], result: Slot) -> Val {
        self.emit_runtime_call(name, args, &[result])[0]
    }

    pub fn call_intrinsic(&mut self, name: Arguments, args: &[Val], results: &[Slot]) -> Vals {
        let params = join_with_commas(args.iter().map(|arg| type_name(arg.slot)));
        self.dependencies.insert(Dependency::Declaration(format!(
            "declare {} @llvm.{name}({params})\n",
            format_result_type(results)
        )));
        self.emit_call("call", format_args!("@llvm.{name}"), args, results)
    }

    /// Emits the binary instruction `opcode`.
    pub fn emit_binary(&mut self, opcode: &str, left: Val, right: Val) -> Val {
        emit_value!(self, left.slot, "{opcode} {left}, {right:#}")
    }

    /// Emits the binary instruction `opcode` with the literal `right`.
    pub fn emit_binary_literal(&mut self, opcode: &str, left: Val, right: u64) -> Val {
        self.emit_binary(opcode, left, Val::bits(left.slot, right))
    }

    pub fn emit_icmp(&mut self, predicate: &str, left: Val, right: Val) -> Val {
        emit_value!(self, Slot::Bool, "icmp {predicate} {left}, {right:#}")
    }

    pub fn emit_icmp_literal(&mut self, predicate: &str, left: Val, right: u64) -> Val {
        self.emit_icmp(predicate, left, Val::bits(left.slot, right))
    }

    pub fn emit_select(&mut self, condition: Val, if_true: Val, if_false: Val) -> Val {
        emit_value!(self, if_true.slot, "select {condition}, {if_true}, {if_false}")
    }

    pub fn emit_cast(&mut self, opcode: &str, value: Val, to: Slot) -> Val {
        emit_value!(self, to, "{opcode} {value} to {}", type_name(to))
    }

    /// Reinterprets the bits of `value` as the slot `to`, truncated or zero-extended. Emits nothing for a constant.
    pub fn coerce_to_slot(&mut self, value: Val, to: Slot) -> Val {
        let get_width = |slot: Slot| if slot == Slot::Bool { 1 } else { u8::BITS * slot.bytes(MAX_POINTER_BYTES) };
        let get_integer_slot = |float: Slot| if float == Slot::F32 { Slot::I32 } else { Slot::I64 };
        match (value.source, value.slot, to) {
            (_, from, _) if from == to => value,
            (Source::Bits(bits), ..) => Val::bits(to, bits & (u64::MAX >> (64 - get_width(to)))),
            (Source::Static { .. }, _, Slot::Ptr | Slot::I64) => Val { slot: to, ..value },
            (_, Slot::F32 | Slot::F64, _) => {
                let bits = self.emit_cast("bitcast", value, get_integer_slot(value.slot));
                self.coerce_to_slot(bits, to)
            }
            (_, _, Slot::F32 | Slot::F64) => {
                let bits = self.coerce_to_slot(value, get_integer_slot(to));
                self.emit_cast("bitcast", bits, to)
            }
            (_, Slot::Ptr, _) => self.emit_cast("ptrtoint", value, to),
            (_, _, Slot::Ptr) => self.emit_cast("inttoptr", value, to),
            (_, from, _) => self.emit_cast(if get_width(from) < get_width(to) { "zext" } else { "trunc" }, value, to),
        }
    }

    /// Returns `pointer` advanced by `byte_offset`.
    pub fn offset_pointer(&mut self, pointer: Val, byte_offset: i64) -> Val {
        if byte_offset == 0 {
            pointer
        } else {
            emit_value!(self, Slot::Ptr, "getelementptr i8, {pointer}, i64 {byte_offset}")
        }
    }

    pub fn create_label(&mut self) -> Label {
        self.name_count += 1;
        Label(self.name_count)
    }

    pub fn create_labels<const N: usize>(&mut self) -> [Label; N] {
        std::array::from_fn(|_| self.create_label())
    }

    pub fn start_block(&mut self, label: Label) {
        self.text.extend(["b", itoa::Buffer::new().format(label.0), ":\n"]);
        self.current_block = Some(label);
    }

    /// Ends the current block with `terminator`.
    pub fn end_block(&mut self, terminator: Arguments) {
        self.write_line(terminator);
        self.current_block = None;
    }

    /// Jumps to `label`, unless the current block is terminated. Returns the block that contains the jump.
    pub fn emit_jump(&mut self, label: Label) -> Option<Label> {
        let source = self.current_block?;
        self.end_block(format_args!("br label {label}"));
        Some(source)
    }

    pub fn emit_branch(
        &mut self,
        condition: Val,
        probability: BranchProbability,
        true_label: Label,
        false_label: Label,
    ) {
        let weights = ["", ", !prof !0", ", !prof !1", ", !prof !2", ", !prof !3"][probability as usize];
        self.end_block(format_args!("br {condition}, label {true_label}, label {false_label}{weights}"));
    }

    pub fn emit_switch(&mut self, value: Val, cases: impl IntoIterator<Item = (u64, Label)>, default: Label) {
        let mut table = String::new();
        for (case, label) in cases {
            _ = write!(table, " {}, label {label}", Val::bits(value.slot, case));
        }
        self.end_block(format_args!("switch {value}, label {default} [{table} ]"));
    }

    pub fn emit_unreachable(&mut self) {
        self.end_block(format_args!("unreachable"));
    }

    /// Emits a return of `results`, unless the current block is terminated.
    pub fn emit_return(&mut self, results: &[Val]) {
        match results {
            _ if self.current_block.is_none() => {}
            [] => self.end_block(format_args!("ret void")),
            [only] => self.end_block(format_args!("ret {only}")),
            [first, rest @ ..] => {
                if self.plan.options.dev {
                    // LLVM's fast instruction selector leaves the whole block of such a `ret` to the slow one.
                    let label = self.create_label();
                    self.emit_jump(label);
                    self.start_block(label);
                }
                let slots: Vec<Slot> = results.iter().map(|result| result.slot).collect();
                let ty = format_result_type(&slots);
                let mut aggregate = emit_value!(self, first.slot, "insertvalue {ty} poison, {first}, 0");
                for (index, result) in rest.iter().enumerate() {
                    aggregate =
                        emit_value!(self, first.slot, "insertvalue {ty} {aggregate:#}, {result}, {}", index + 1);
                }
                self.end_block(format_args!("ret {ty} {aggregate:#}"));
            }
        }
    }
}
