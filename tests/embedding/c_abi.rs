//! The C ABI: generated signatures called in both directions, unsigned integers, and the symbols that C links with.

mod modules;
mod signatures;

use crate::common::EMULATED;
use crate::sandbox::Sandbox;
use rcopt::builder::ModuleBuilder;
use rcopt::ir::{Param, Purity, Signature, Type, Workers};
use signatures::Batch;

/// The number of signatures that share one build.
const BATCH_SIZE: usize = 40;

/// Returns the shell command that runs programs for `target`.
fn get_launcher(target: &str) -> String {
    EMULATED.iter().find(|(name, _)| *name == target).map_or(String::new(), |(_, words)| words.join(" "))
}

/// Checks that every generated call passes its arguments and result intact, with the C side built by each of `compilers`.
fn check_generated_signatures(target: &str, compilers: &[&str]) {
    let seeds: Vec<u64> = crate::get_seeds(BATCH_SIZE as u64).collect();
    for (batch_seeds, level) in seeds.chunks(BATCH_SIZE).zip(["-O3", "-O0"].into_iter().cycle()) {
        let batch = Batch::generate(batch_seeds);
        let sandbox = Sandbox::with(&[("module.rcir", &batch.module), ("peer.c", &batch.c_source)]);
        // The detour through text checks that the optimizer and the printer keep the signatures.
        let script = format!(
            "rcopt opt {level} module.rcir -o optimized.rcir; rcopt header optimized.rcir -o module.h
             rcopt build -O0 -c --target {target} optimized.rcir -o module.o"
        );
        sandbox.prints(&script, "");
        for compiler in compilers {
            let script =
                format!("{compiler} -O2 -Werror peer.c module.o -o program; {} ./program", get_launcher(target));
            let output = sandbox.sh(&script).with_status(0).stdout;
            for (actual, expected) in output.lines().zip(batch.expected_output.lines()) {
                assert_eq!(actual, expected, "with {compiler}, for {target}");
            }
            assert_eq!(output.lines().count(), batch.expected_output.lines().count());
        }
    }
}

#[test]
fn generated_signatures_agree_with_c_on_x86_64() {
    check_generated_signatures("x86-64", &["clang-22", "gcc"]);
}

#[test]
fn generated_signatures_agree_with_c_on_aarch64() {
    check_generated_signatures("aarch64", &["clang-22 --target=aarch64-linux-gnu", "aarch64-linux-gnu-gcc"]);
}

#[test]
fn generated_signatures_agree_with_c_on_wasm32() {
    check_generated_signatures("wasm32-wasi", &["clang-22 --target=wasm32-wasi -Wno-deprecated -mtail-call"]);
}

#[test]
fn small_integers_cross_in_both_directions() {
    let module = "extern fn @truncate_to_i8(i32) -> i8
        extern fn @truncate_to_i16(i32) -> i16
        extern fn @call_with_u8(ptr) -> i64
        extern fn @show(u8, u16)
        fn @widen(%byte: i8) -> i64 { %wide = convert i64 %byte  ret %wide }
        fn @main(%n: i64) {
          %input = convert i32 %n
          %byte = call @truncate_to_i8(%input)
          %half = call @truncate_to_i16(%input)
          %callback = address @widen
          %widened = call @call_with_u8(%callback)
          print %byte, %half, %widened
          call @show(200, 50000)
          ret
        }";
    let c_source = r#"#include <stdint.h>
        #include <stdio.h>
        int8_t truncate_to_i8(int32_t value) { return (int8_t)value; }
        int16_t truncate_to_i16(int32_t value) { return (int16_t)value; }
        int64_t call_with_u8(int64_t (*callback)(uint8_t)) { return callback(200); }
        void show(uint8_t byte, uint16_t port) { printf("%u %u\n", byte, port); }"#;
    let sandbox = Sandbox::with(&[("a.rcir", module), ("a.c", c_source)]);
    for target in ["x86-64", "aarch64"] {
        let script = format!("rcopt build --target {target} a.rcir a.c -o a; {} ./a 101064", get_launcher(target));
        sandbox.prints(&script, "-56 -30008 -56\n200 50000\n");
    }
}

#[test]
fn an_unsigned_integer_is_signless_within_the_module() {
    let module = "global @first: i8 = @get_byte
        noinline export fn @get_byte() -> u8 { become @negate(56) }
        noinline fn @negate(%byte: u8) -> i8 { %result = sub 0, %byte  ret %result }
        noinline fn @apply(%function: &fn(i8) -> i8) -> u8 { %result = call %function(1)  ret %result }
        auto fn @main() {
          %function = closure @negate()
          %applied = call @apply(%function)
          %pointer = address @negate
          %called = call extern fn(u8) -> u8 %pointer(2)
          %first = load @first
          print %first, %applied, %called
          ret
        }";
    let sandbox = Sandbox::with(&[("a.rcir", module)]);
    sandbox.prints("rcopt run -O0 a.rcir; rcopt opt --verify-each a.rcir | rcopt run -", &"-56 -1 -2\n".repeat(2));
    sandbox.prints("rcopt header a.rcir | grep get_byte", "uint8_t get_byte(void);\n");
}

#[test]
fn an_unsigned_name_outside_a_signature_is_an_error_with_help() {
    for item in
        ["data D { V(x: u8) }", "extern fn @f(&fn(u8))", "extern fn @f(*[u8])", "fn @f() { br ^b(1) ^b(%x: u8): ret }"]
    {
        let message = Sandbox::with(&[("a.rcir", item)]).sh("rcopt check a.rcir").with_status(1).stderr;
        assert!(message.contains("write `i8`"), "{message}");
    }
}

#[test]
fn a_declared_type_named_u8_keeps_its_meaning() {
    let module = "extern fn @take(u8, u16)  data u8 { Of(x: i64) }
        export fn @wrap(%x: i64) -> u8 { %value = make u8.Of(%x)  ret %value }";
    let sandbox = Sandbox::with(&[("a.rcir", module)]);
    sandbox
        .prints("rcopt opt -O0 a.rcir -o a.rcir; rcopt header a.rcir | grep 'wrap('", "a_u8 *wrap(int64_t value1);\n");
}

#[test]
fn the_builder_rejects_an_unsigned_parameter_that_text_cannot_represent() {
    let build = |ty: Type, type_name: &str| {
        let mut module = ModuleBuilder::new();
        module.declare_class(type_name, None).unwrap();
        module.declare_extern("f", Signature::new([Param::unsigned(ty)], []), Purity::Opaque).unwrap();
        module.finish(&Workers::default()).map_err(|error| error.to_string())
    };
    assert!(rcopt::text::print(&build(Type::I16, "u8").unwrap(), &Workers::default()).contains("@f(u16)"));
    assert!(build(Type::I8, "u8").unwrap_err().contains("a declared type has that name"));
    assert!(build(Type::F32, "T").unwrap_err().contains("not an integer"));
}
