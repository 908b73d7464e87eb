//! A property: a generated program that keeps the language's rules for threads has no data race under ThreadSanitizer,
//! and computes the expected totals, optimized or not. `races/host.c` runs the threads.
//!
//! Only the programs of odd seeds have a `share`, since one anywhere in a module changes how all of it is compiled.

use crate::sandbox::Sandbox;
use std::fmt::Write;

/// `THREAD_COUNT` times `ITERATION_COUNT` in `races/host.c`.
const CALL_COUNT: u64 = 400;
const MAX_TYPE_DEPTH: u32 = 3;
/// For a type that may be shared, `rc.retain.shared` and `rc.release.shared` update an unshared count with an atomic
/// load and an atomic store, in which ThreadSanitizer sees no race. This `sed` command makes the store a plain one.
const EXPOSE_UNSHARED_COUNTS: &str = r"s/store atomic (i32 %[a-z]+, ptr %[a-z]+) monotonic.*/store \1 ; exposed/";

/// A generated type. `@make{id}(%one)` returns a new value of it, for which `@sum{id}` returns `sum`.
struct ValueType {
    id: usize,
    name: String,
    sum: u64,
}

/// How the threads of a program reach a value.
#[derive(Clone, Copy)]
enum Scenario {
    /// Each loads a `const`.
    LoadConst,
    /// Each swaps its own value for the one in a global, under the lock. No value has two owners.
    SwapGlobal,
    /// C copies and destroys a value that an export has loaded from a `const`.
    MoveConstToC,
    /// The same for a new value that has been shared.
    MoveSharedToC,
    /// Each loads a global, and stores a shared value in it, under the lock.
    ReplaceGlobal,
    /// The same for a field of a shared object, where the store itself shares the value.
    ReplaceField,
}

struct Generator {
    random_state: u64,
    next_id: usize,
    items: String,
    /// The instructions of `@run_iteration`, which add to `%total`.
    iteration: String,
    /// The text of `moved.h`.
    moved: String,
    /// What one iteration of the host adds to its total.
    expected_sum: u64,
}

impl Generator {
    /// Returns an integer below `bound`, by SplitMix64.
    fn choose_integer(&mut self, bound: u64) -> u64 {
        self.random_state = self.random_state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.random_state ^ self.random_state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % bound
    }

    fn choose_word(&mut self, word: &'static str) -> &'static str {
        if self.choose_integer(2) == 0 { word } else { "" }
    }

    fn allocate_id(&mut self) -> usize {
        self.next_id += 1;
        self.next_id
    }

    /// Defines `@make{id}`, whose instructions `make` set `%value`, and `@sum{id}`, whose `add_up` set `%sum`.
    fn define_functions(&mut self, ty: ValueType, make: &str, add_up: &str) -> ValueType {
        let (ValueType { id, name, .. }, noinline) = (&ty, self.choose_word("noinline "));
        _ = writeln!(
            self.items,
            "auto fn @make{id}(%one: i64) -> {name} {{ {make} ret %value }}
             {noinline}auto fn @sum{id}(%value: {name}) -> i64 {{ {add_up} ret %sum }}"
        );
        ty
    }

    fn generate_leaf_type(&mut self) -> ValueType {
        let id = self.allocate_id();
        let (name, make, add_up) = match self.choose_integer(3) {
            0 => (
                "[i64]".to_owned(),
                "%value = fill %one, 1".to_owned(),
                "%value = push %value, 0 %sum = get %value, 0".into(),
            ),
            1 => {
                // This variant is allocated only because its integer does not fit in a pointer.
                _ = writeln!(self.items, "data T{id} {{ Wide(bits: i64), Link(next: T{id}) }}");
                let make = format!("%bits = shl %one, 62 %value = make T{id}.Wide(%bits)");
                (format!("T{id}"), make, "%bits = field %value, Wide.bits %sum = shr %bits, 62".to_owned())
            }
            _ => {
                _ = writeln!(self.items, "data T{id} {{ Of(x: i64, y: i64) }}");
                (format!("T{id}"), format!("%value = make T{id}.Of(%one, 2)"), "%sum = field %value, Of.x".into())
            }
        };
        self.define_functions(ValueType { id, name, sum: 1 }, &make, &add_up)
    }

    fn generate_type(&mut self, depth: u32) -> ValueType {
        if depth == 0 || self.choose_integer(6) == 0 {
            return self.generate_leaf_type();
        }
        let ValueType { id: inner_id, name: inner, mut sum } = self.generate_type(depth - 1);
        let id = self.allocate_id();
        let mut name = format!("T{id}");
        let sum_inner = format!("%sum = call @sum{inner_id}(%inner)");
        let (declaration, make, add_up) = match self.choose_integer(7) {
            0 => {
                let other = self.generate_type(depth - 1);
                sum += other.sum;
                (
                    format!("data T{id} {{ Of(first: {inner}, second: {}) }}", other.name),
                    format!("%other = call @make{}(%one) %value = make T{id}.Of(%inner, %other)", other.id),
                    format!(
                        "%inner, %other = unpack %value, Of {sum_inner}
                         %more = call @sum{}(%other) %sum = add %sum, %more",
                        other.id
                    ),
                )
            }
            1 => (
                format!("data T{id} {{ Nil, Cons(head: {inner}, tail: T{id}) }}"),
                format!(
                    "%value = make T{id}.Nil %value = make T{id}.Cons(%inner, %value) %value = make T{id}.Cons(%inner, %value)"
                ),
                format!(
                    "%tail = field %value, Cons.tail %inner = field %tail, Cons.head
                     %value = with %value, Cons.head, %inner %inner, %tail = unpack %value, Cons {sum_inner}"
                ),
            ),
            2 => {
                name = format!("[{inner}]");
                let add_up = format!("%value = append %value, %value %value, %inner = pop %value {sum_inner}");
                (String::new(), "%value = fill 2, %inner".to_owned(), add_up)
            }
            3 => {
                name = "fn() -> i64".to_owned();
                (String::new(), format!("%value = closure @sum{inner_id}(%inner)"), "%sum = call %value()".to_owned())
            }
            // An `any` cannot hold an `any`.
            4 if inner != "any" => {
                name = "any".to_owned();
                (String::new(), "%value = erase %inner".to_owned(), format!("%inner = cast {inner} %value {sum_inner}"))
            }
            5 => (
                format!("class C{id} {{ inner: {inner} }} data T{id} {{ Of(link: weak C{id}, owner: C{id}) }}"),
                format!("%owner = new C{id}(%inner) %link = downgrade %owner %value = make T{id}.Of(%link, %owner)"),
                format!(
                    "%link = field %value, Of.link upgrade %link, ^alive, ^dead ^dead: trap \"the owner was freed\"
                     ^alive(%object: C{id}): %inner = load %object, inner {sum_inner} keep %value"
                ),
            ),
            _ => (
                format!("class T{id} {{ inner: {inner} }}"),
                format!("%value = new T{id}(%inner)"),
                format!("%inner = load %value, inner {sum_inner}"),
            ),
        };
        _ = writeln!(self.items, "{declaration}");
        let make = format!("%inner = call @make{inner_id}(%one) {make}");
        self.define_functions(ValueType { id, name, sum }, &make, &add_up)
    }

    fn add_scenario(&mut self, scenario: Scenario) {
        let ValueType { id, name, sum } = self.generate_type(MAX_TYPE_DEPTH);
        self.expected_sum += sum;
        // With a literal, `const-globals` may evaluate an initializer at compile time.
        let one = if self.choose_integer(4) == 0 { "copy 1" } else { "call @get_one()" };
        _ = writeln!(
            self.items,
            "auto fn @new{id}() -> {name} {{ %one = {one} %value = call @make{id}(%one) ret %value }}
             auto fn @new_shared{id}() -> {name} {{ %value = call @new{id}() {} ret %value }}",
            if matches!(scenario, Scenario::ReplaceGlobal) { "share %value" } else { "" }
        );
        let (items, fetch_value) = match scenario {
            Scenario::MoveConstToC | Scenario::MoveSharedToC => return self.add_moved_type(scenario, id, &name),
            Scenario::LoadConst => (format!("const @g{id}: {name} = @new{id}"), format!("%v{id} = load @g{id}")),
            Scenario::SwapGlobal => (
                format!("global @g{id}: {name} = @new{id}"),
                format!("%v{id} = call @new{id}() call @lock() %v{id} = swap @g{id}, %v{id} call @unlock()"),
            ),
            Scenario::ReplaceGlobal => (
                format!("global @g{id}: {name} = @new_shared{id}"),
                format!(
                    "%v{id} = call @new_shared{id}() call @lock() store @g{id}, %v{id} call @unlock()
                     call @lock() %v{id} = load @g{id} call @unlock()"
                ),
            ),
            Scenario::ReplaceField => (
                format!(
                    "class Slot{id} {{ value: {name} }} global @g{id}: Slot{id} = @new_slot{id}
                     auto fn @new_slot{id}() -> Slot{id} {{ %v = call @new{id}() %s = new Slot{id}(%v) share %s ret %s }}"
                ),
                format!(
                    "%s{id} = load @g{id} %v{id} = call @new{id}() call @lock() store %s{id}, value, %v{id} call @unlock()
                     call @lock() %v{id} = load %s{id}, value call @unlock()"
                ),
            ),
        };
        _ = writeln!(self.items, "{items}");
        _ = writeln!(self.iteration, "{fetch_value} %sum = call @sum{id}(%v{id}) %total = add %total, %sum");
    }

    /// Adds exports that pass a value of the type `name` to C and back, in a `data` that is more than one word.
    fn add_moved_type(&mut self, scenario: Scenario, id: usize, name: &str) {
        let obtain = if let Scenario::MoveConstToC = scenario {
            _ = writeln!(self.items, "const @g{id}: Moved{id} = @new_moved{id}");
            format!("%moved = load @g{id}")
        } else {
            format!("%moved = call @new_moved{id}() share %moved")
        };
        _ = writeln!(
            self.items,
            "data Moved{id} {{ Of(value: {name}, tag: i64) }}
             auto fn @new_moved{id}() -> Moved{id} {{ %v = call @new{id}() %h = make Moved{id}.Of(%v, 0) ret %h }}
             export auto fn @make_moved{id}() -> Moved{id} {{ {obtain} ret %moved }}
             export auto fn @consume_moved{id}(%moved: Moved{id}) -> i64 {{
               %value, %tag = unpack %moved, Of %sum = call @sum{id}(%value) ret %sum
             }}"
        );
        _ = writeln!(self.moved, "MOVED({id})");
    }
}

/// Returns a sandbox with the program of `seed`, and the output that is expected of it.
fn generate_program(seed: u64) -> (Sandbox, String) {
    use Scenario::*;
    let (items, iteration, moved) = Default::default();
    let mut generator = Generator { random_state: seed, next_id: 0, items, iteration, moved, expected_sum: 0 };
    let scenarios: &[Scenario] = match seed % 4 {
        0 => &[LoadConst, LoadConst, MoveConstToC, SwapGlobal],
        // A `const` that is initialized at run time is shared too, so these programs have nothing shared at all.
        2 => &[SwapGlobal, SwapGlobal],
        _ => &[LoadConst, MoveConstToC, MoveSharedToC, SwapGlobal, ReplaceGlobal, ReplaceField],
    };
    for &scenario in scenarios {
        generator.add_scenario(scenario);
    }
    let leaf = if seed % 8 < 6 { "leaf " } else { "" };
    let Generator { items, iteration, moved, expected_sum, .. } = generator;
    // If the second load were replaced with the first, increments would be lost.
    let increment = "call @lock() %earlier = load @counter call @unlock()
        call @lock() %n = load @counter %n = add %n, 1 store @counter, %n call @unlock()
        %has_decreased = le %n, %earlier %error = convert i64 %has_decreased %total = add %total, %error";
    let module = format!(
        "extern {leaf}fn @lock() extern {leaf}fn @unlock() extern leaf fn @get_one() -> i64
         global @counter: i64 = 0
         export auto fn @get_counter() -> i64 {{ %n = load @counter ret %n }}
         {items}
         export auto fn @run_iteration() -> i64 {{ %total = copy 0 {increment} {iteration} ret %total }}"
    );
    let expected = format!("{} {}\n", CALL_COUNT * expected_sum, CALL_COUNT);
    (Sandbox::with(&[("module.rcir", &module), ("moved.h", &moved)]), expected)
}

#[test]
fn generated_programs_have_no_data_race() {
    for seed in crate::get_seeds(4) {
        let (sandbox, expected) = generate_program(seed);
        let compile_host = "rcopt header module.rcir -o module.h
            clang-22 -c -I. -fsanitize=thread \"$PROJECT\"/tests/embedding/races/host.c";
        sandbox.prints(compile_host, "");
        // Only `--allocator malloc` asks for the sanitizers, so the pool's functions are marked here.
        let with_pool = "| sed '/^attributes/s/nounwind/& sanitize_thread/'";
        for flags in ["--allocator malloc", "--allocator malloc -O0", with_pool] {
            let script = format!(
                "rcopt emit module.rcir {flags} | sed -E '{EXPOSE_UNSHARED_COUNTS}' >module.ll
                 test $(grep -c '^define.*@rc.re.*shared' module.ll) = $(grep -c '; exposed' module.ll)
                 clang-22 -w -O1 -fsanitize=thread host.o module.ll -o a
                 TSAN_OPTIONS=halt_on_error=1 ./a"
            );
            let finished = sandbox.sh(&script);
            assert!(
                finished.status == 0 && finished.stdout == expected,
                "seed {seed} with `{flags}`: expected {expected}{}{}\n{}",
                finished.stdout,
                finished.stderr,
                sandbox.read("module.rcir")
            );
        }
    }
}
