//! Generates a module and a C file that call each other through random signatures, and the output that they must give.
//!
//! Each argument and result is truncated from a 64-bit word that no compiler can see, so that the upper bits of its
//! register hold garbage unless the sender extends it. The receiver widens it to 64 bits and prints it.

use std::fmt::Write;

#[derive(Clone, Copy, PartialEq)]
enum Scalar {
    Bool,
    Signed(u32),
    Unsigned(u32),
    Float(u32),
    Pointer,
}

use Scalar::{Bool, Float, Pointer, Signed, Unsigned};

const SCALARS: [Scalar; 12] = [
    Bool,
    Signed(8),
    Unsigned(8),
    Signed(16),
    Unsigned(16),
    Signed(32),
    Unsigned(32),
    Signed(64),
    Unsigned(64),
    Pointer,
    Float(32),
    Float(64),
];

impl Scalar {
    fn format_ir_type(self) -> String {
        match self {
            Bool => "bool".to_owned(),
            Signed(bits) => format!("i{bits}"),
            Unsigned(bits) => format!("u{bits}"),
            Float(bits) => format!("f{bits}"),
            Pointer => "ptr".to_owned(),
        }
    }

    fn format_c_type(self) -> String {
        match self {
            Bool => "bool".to_owned(),
            Signed(bits) => format!("int{bits}_t"),
            Unsigned(bits) => format!("uint{bits}_t"),
            Float(32) => "float".to_owned(),
            Float(_) => "double".to_owned(),
            Pointer => "void *".to_owned(),
        }
    }

    /// Returns the type after C's default argument promotions.
    fn promote(self) -> Scalar {
        match self {
            Bool | Signed(..32) | Unsigned(..32) => Signed(32),
            Float(_) => Float(64),
            _ => self,
        }
    }

    fn flip_signedness(self) -> Scalar {
        match self {
            Signed(bits) => Unsigned(bits),
            Unsigned(bits) => Signed(bits),
            _ => self,
        }
    }
}

/// An argument or a result.
#[derive(Clone, Copy)]
struct Operand {
    ty: Scalar,
    word: i64,
    /// The type that C declares when it sends the value without the header. The signedness may differ from `ty`'s.
    sender_type: Scalar,
}

impl Operand {
    /// Returns the number that the receiver prints.
    fn compute_expected(self) -> i64 {
        match self.ty {
            Bool => self.word & 1,
            Signed(bits) => self.word << (64 - bits) >> (64 - bits),
            Unsigned(bits) => ((self.word as u64) << (64 - bits) >> (64 - bits)) as i64,
            Float(_) => (self.word as i16).into(),
            Pointer => self.word & 0x7fff_ffff,
        }
    }

    /// Returns the instructions that assign the value to `name`.
    fn format_ir_value(self, name: &str) -> String {
        let conversion = match self.ty {
            Bool => format!("%word = and %word, 1  {name} = ne %word, 0"),
            Signed(bits) | Unsigned(bits) => format!("{name} = convert i{bits} %word"),
            Float(bits) => format!("%half = convert i16 %word  {name} = convert f{bits} %half"),
            Pointer => format!("%word = and %word, 0x7fffffff  {name} = bitcast ptr %word"),
        };
        format!("  %word = call @hide({})  {conversion}\n", self.word)
    }

    /// Returns the instructions that assign the value of `name`, as an `i64`, to `name` with the suffix `.wide`.
    fn format_ir_widening(self, name: &str) -> String {
        let instruction = match self.ty {
            Unsigned(_) => "uconvert",
            Pointer => "bitcast",
            _ => "convert",
        };
        format!("  {name}.wide = {instruction} i64 {name}\n")
    }

    fn format_c_value(self, ty: Scalar) -> String {
        let word = format!("hide({:#x}ull)", self.word);
        match ty {
            Bool => format!("(bool)({word} & 1)"),
            Float(_) => format!("({})(int16_t){word}", ty.format_c_type()),
            Pointer => format!("(void *)(uintptr_t)({word} & 0x7fffffff)"),
            _ => format!("({}){word}", ty.format_c_type()),
        }
    }

    /// Returns the expression that converts `value` to `long long`. A small integer goes through a 32-bit one, since
    /// that is where clang relies on the sender's extension.
    fn format_c_widening(self, value: &str) -> String {
        match self.ty {
            Bool | Signed(..32) | Unsigned(..32) => format!("(long long)hide_int({value})"),
            Pointer => format!("(long long)(uintptr_t){value}"),
            _ => format!("(long long){value}"),
        }
    }
}

/// SplitMix64.
struct Random(u64);

impl Random {
    fn next_word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn choose_below(&mut self, limit: usize) -> usize {
        (self.next_word() % limit as u64) as usize
    }

    fn choose_operands(&mut self, types: &[Scalar], count: usize) -> Vec<Operand> {
        let mut operands = Vec::new();
        for _ in 0..count {
            let ty = types[self.choose_below(types.len())];
            let sender_type = if self.choose_below(3) == 0 { ty.flip_signedness() } else { ty };
            operands.push(Operand { ty, word: self.next_word() as i64, sender_type });
        }
        operands
    }
}

struct Call {
    seed: u64,
    params: Vec<Operand>,
    /// Empty unless the C function is variadic.
    variadic_args: Vec<Operand>,
    result: Option<Operand>,
    uses_pointer: bool,
}

fn join_operands(operands: &[Operand], format: impl Fn(usize, Operand) -> String) -> String {
    operands.iter().enumerate().map(|(index, &operand)| format(index, operand)).collect::<Vec<_>>().join(", ")
}

fn format_c_params(params: &[Operand], get_type: impl Fn(Operand) -> Scalar) -> String {
    if params.is_empty() {
        return "void".to_owned();
    }
    join_operands(params, |index, param| format!("{} a{index}", get_type(param).format_c_type()))
}

impl Call {
    fn generate(seed: u64) -> Call {
        let mut random = Random(seed);
        // Mostly floats overflow the floating-point registers, and all types overflow the integer ones.
        let types = [&SCALARS[..], &SCALARS[..], &SCALARS[..5], &SCALARS[9..]][random.choose_below(4)];
        let max_count = [4, 10, 24][random.choose_below(3)];
        let param_count = random.choose_below(max_count);
        let (mut params, mut variadic_args) = (random.choose_operands(types, param_count), Vec::new());
        if random.choose_below(4) == 0 {
            // `va_start` needs a last parameter that promotion does not change.
            params.extend(random.choose_operands(&[Signed(32), Unsigned(64), Pointer], 1));
            let variadic_count = 1 + random.choose_below(14);
            variadic_args = random.choose_operands(types, variadic_count);
        }
        let result_count = random.choose_below(8).min(1);
        let result = random.choose_operands(types, result_count).pop();
        Call { seed, params, variadic_args, result, uses_pointer: random.choose_below(2) == 0 }
    }

    fn format_ir_result(&self) -> String {
        self.result.map_or(String::new(), |result| format!(" -> {}", result.ty.format_ir_type()))
    }

    /// Writes the lines that the callee and then the caller of the function `name` print.
    fn write_expected_output(&self, output: &mut String, name: &str, args: &[Operand]) {
        let numbers: String = args.iter().map(|arg| format!(" {}", arg.compute_expected())).collect();
        _ = writeln!(output, "{name}{numbers}");
        if let Some(result) = self.result {
            _ = writeln!(output, "{name} returned {}", result.compute_expected());
        }
    }

    /// Adds a C function, and the module's function `call_c_SEED` that calls it.
    fn add_call_to_c(&self, batch: &mut Batch) {
        let (name, args) = (format!("c_{}", self.seed), [&self.params[..], &self.variadic_args].concat());
        let ellipsis = if self.variadic_args.is_empty() { "" } else { ", ..." };
        let c = &mut batch.c_source;
        let result_type = self.result.map_or("void".to_owned(), |result| result.sender_type.format_c_type());
        _ = writeln!(c, "{result_type} {name}({}{ellipsis}) {{", format_c_params(&self.params, |param| param.ty));
        if !self.variadic_args.is_empty() {
            _ = writeln!(c, "  va_list list; va_start(list, a{});", self.params.len() - 1);
            for (arg, index) in self.variadic_args.iter().zip(self.params.len()..) {
                _ = writeln!(c, "  {0} a{index} = va_arg(list, {0});", arg.ty.promote().format_c_type());
            }
            c.push_str("  va_end(list);\n");
        }
        let values: String = args
            .iter()
            .enumerate()
            .map(|(index, arg)| format!(", {}", arg.format_c_widening(&format!("a{index}"))))
            .collect();
        _ = writeln!(c, "  printf(\"{name}{}\\n\"{values});", " %lld".repeat(args.len()));
        if let Some(result) = self.result {
            _ = writeln!(c, "  return {};", result.format_c_value(result.sender_type));
        }
        _ = writeln!(c, "}}\nvoid *get_{name}(void) {{ return (void *){name}; }}");

        let module = &mut batch.module;
        let param_types = join_operands(&self.params, |_, param| param.ty.format_ir_type());
        let signature = format!("({param_types}{ellipsis}){}", self.format_ir_result());
        _ = writeln!(module, "extern fn @{name}{signature}\nextern fn @get_{name}() -> ptr");
        _ = writeln!(module, "export auto fn @call_{name}() {{");
        for (index, arg) in args.iter().enumerate() {
            if index >= self.params.len() && matches!(arg.ty, Unsigned(..32)) {
                module.push_str(&arg.format_ir_value(&format!("%narrow{index}")));
                _ = writeln!(module, "  %a{index} = uconvert i32 %narrow{index}");
            } else {
                module.push_str(&arg.format_ir_value(&format!("%a{index}")));
            }
        }
        let mut callee = format!("@{name}");
        if self.uses_pointer {
            _ = writeln!(module, "  %pointer = call @get_{name}()");
            callee = format!("extern fn{signature} %pointer");
        }
        let call = format!("call {callee}({})", join_operands(&args, |index, _| format!("%a{index}")));
        _ = match self.result {
            Some(result) => writeln!(
                module,
                "  %result = {call}\n{}  print \"{name} returned\", %result.wide",
                result.format_ir_widening("%result")
            ),
            None => writeln!(module, "  {call}"),
        };
        module.push_str("  ret\n}\n");
        self.write_expected_output(&mut batch.expected_output, &name, &args);
    }

    /// Adds a function of the module, and the C function `call_module_SEED` that calls it.
    fn add_call_from_c(&self, batch: &mut Batch) {
        let (name, module) = (format!("module_{}", self.seed), &mut batch.module);
        let params = join_operands(&self.params, |index, param| format!("%a{index}: {}", param.ty.format_ir_type()));
        let linkage = if self.uses_pointer { "" } else { "export " };
        _ = writeln!(module, "{linkage}auto fn @{name}({params}){} {{", self.format_ir_result());
        let mut printed = String::new();
        for (index, param) in self.params.iter().enumerate() {
            module.push_str(&param.format_ir_widening(&format!("%a{index}")));
            _ = write!(printed, ", %a{index}.wide");
        }
        _ = writeln!(module, "  print \"{name}\"{printed}");
        _ = match self.result {
            Some(result) => writeln!(module, "{}  ret %result\n}}", result.format_ir_value("%result")),
            None => writeln!(module, "  ret\n}}"),
        };
        _ = writeln!(module, "export fn @get_{name}() -> ptr {{ %pointer = address @{name}  ret %pointer }}");

        let get_type = |param: Operand| if self.uses_pointer { param.sender_type } else { param.ty };
        let result_type = self.result.map_or("void".to_owned(), |result| result.ty.format_c_type());
        let (c, param_types) = (&mut batch.c_source, format_c_params(&self.params, get_type));
        // Without a cast, the compiler checks the header's prototype against the type of `callee`.
        let callee = if self.uses_pointer { format!("get_{name}()") } else { name.clone() };
        _ = writeln!(c, "void call_{name}(void) {{\n  {result_type} (*callee)({param_types}) = {callee};");
        let call = format!("callee({})", join_operands(&self.params, |_, param| param.format_c_value(get_type(param))));
        _ = match self.result {
            Some(result) => {
                writeln!(c, "  printf(\"{name} returned %lld\\n\", {});\n}}", result.format_c_widening(&call))
            }
            None => writeln!(c, "  {call};\n}}"),
        };
        self.write_expected_output(&mut batch.expected_output, &name, &self.params);
    }
}

/// A program with one call in each direction for each seed. The C file includes `module.h`.
pub struct Batch {
    pub module: String,
    pub c_source: String,
    pub expected_output: String,
}

impl Batch {
    pub fn generate(seeds: &[u64]) -> Batch {
        let c_prelude = "#include \"module.h\"\n#include <stdarg.h>\n#include <stdio.h>\n\
            __attribute__((weak)) int64_t hide(int64_t word) { return word; }\n\
            __attribute__((weak)) int32_t hide_int(int32_t value) { return value; }\n";
        let module = "extern fn @hide(i64) -> i64\n".to_owned();
        let mut batch = Batch { module, c_source: c_prelude.to_owned(), expected_output: String::new() };
        let mut calls = String::new();
        for &seed in seeds {
            let call = Call::generate(seed);
            call.add_call_to_c(&mut batch);
            call.add_call_from_c(&mut batch);
            _ = writeln!(calls, "  call_c_{seed}(); call_module_{seed}();");
        }
        _ = writeln!(batch.c_source, "int main(void) {{\n{calls}}}");
        batch
    }
}
