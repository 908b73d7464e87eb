//! The output grows in proportion to the input, and the shared cleanup that this takes changes no behaviour.

use rcopt::ir::{Module, Workers};
use rcopt::opt::{Pipeline, Plan};
use rcopt::testing::{Check, Checker, GenerateOptions, bytes_of_seed, generate};
use rcopt::{interp, llvm, text};
use std::fmt::Write;

const RESOURCE: &str = "
class Resource deinit @close { id: i64 }
fn @close(%resource: &Resource) { %id = load %resource, id print %id ret }
";

fn load_module(source: &str) -> Module {
    text::load(&[("input.rcir", source.as_bytes())], &Workers::default()).unwrap()
}

fn optimize_module(mut module: Module) -> Module {
    Pipeline::default().run(&mut module, &Workers::default()).unwrap();
    module
}

fn print_module(module: &Module) -> String {
    text::print(module, &Workers::default())
}

fn join_lines(count: usize, make_line: impl Fn(usize) -> String) -> String {
    (0..count).map(|index| make_line(index) + "\n").collect()
}

/// Asserts that four times the `count` gives at most six times the text and LLVM IR, at `-O0` and optimized.
#[track_caller]
fn assert_linear_growth(make_source: impl Fn(usize) -> String) {
    let measure_sizes = |count: usize| {
        let module = load_module(&make_source(count));
        [module.clone(), optimize_module(module)].map(|module| {
            let emitted = llvm::emit(&module, &llvm::Options::default(), &Workers::default()).unwrap();
            [print_module(&module).len(), emitted.len()]
        })
    };
    let (small, large) = (measure_sizes(100), measure_sizes(400));
    let is_linear = small.as_flattened().iter().zip(large.as_flattened()).all(|(&small, &large)| large <= 6 * small);
    assert!(is_linear, "the output grew from {small:?} to {large:?} bytes");
}

/// Returns a function that runs `make_step` for each of `count` values `%vN`, and then `make_use` for each.
fn make_function(count: usize, make_step: impl Fn(usize) -> String, make_use: impl Fn(usize) -> String) -> String {
    let steps = join_lines(count, |index| format!("{} ^next{index}:", make_step(index)));
    format!("export auto fn @f(%n: i64) -> i64 {{\n{steps}{}ret 0\n", join_lines(count, make_use))
}

fn make_array_use(index: usize) -> String {
    format!("%x = get %v{index}, 0 print %x")
}

#[test]
fn returns_through_one_block_grow_linearly() {
    assert_linear_growth(|count| {
        let make_step = |i| format!("%v{i} = fill %n, {i} %c = eq %n, {i} if %c, ^out({i}), ^next{i}");
        make_function(count, make_step, make_array_use) + "^out(%code: i64): ret %code }"
    });
}

#[test]
fn traps_with_their_own_messages_grow_linearly() {
    assert_linear_growth(|count| {
        let make_step =
            |i| format!("%v{i} = new Resource({i}) %c = eq %n, {i} if %c, ^bad{i}, ^next{i} ^bad{i}: trap \"{i}\"");
        make_function(count, make_step, |i| format!("keep %v{}", count - 1 - i)) + "}" + RESOURCE
    });
}

#[test]
fn values_left_to_traps_grow_linearly() {
    // The first instruction of each trap block may observe a count, so its `abandon`s stay in the output.
    assert_linear_growth(|count| {
        let make_step = |i| {
            format!(
                "%v{i} = new Resource({i}) %c{i} = eq %n, {i} if %c{i}, ^bad{i}, ^next{i}
                 ^bad{i}: call @report() trap \"{i}\" ^next{i}:"
            )
        };
        let (steps, destroys) = (join_lines(count, make_step), join_lines(count, |i| format!("destroy %v{i}")));
        format!("{RESOURCE} extern fn @report() export fn @f(%n: i64) {{ {steps} {destroys} ret }}")
    });
}

#[test]
fn errors_of_distinct_result_types_grow_linearly() {
    for (payload, value) in [("Resource", "new Resource(%n)"), ("[i64]", "fill %n, 1")] {
        assert_linear_growth(|count| {
            let callees = join_lines(count, |i| {
                format!(
                    "data Result{i} {{ Ok(value: {payload}), Err(message: [i8]) }}
                     noinline auto fn @parse{i}(%n: i64) -> Result{i} {{ %c = eq %n, {i} if %c, ^bad, ^ok
                       ^bad: %m = string \"bad\" %r = make Result{i}.Err(%m) ret %r
                       ^ok: %v = {value} %r = make Result{i}.Ok(%v) ret %r }}"
                )
            });
            let make_step = |i| {
                format!(
                    "%r{i} = call @parse{i}(%n) match %r{i} {{ Ok: ^ok{i}, Err: ^bad{i} }}
                     ^bad{i}: %m = field %r{i}, Err.message print %m ret {i}
                     ^ok{i}: %v{i} = field %r{i}, Ok.value br ^next{i}"
                )
            };
            let consumer = format!("}}\nexport noinline auto fn @use(%v: &{payload}) {{ print 1 ret }}\n");
            make_function(count, make_step, |i| format!("call @use(%v{i})")) + &consumer + &callees + RESOURCE
        });
    }
}

#[test]
fn exits_between_last_uses_grow_linearly() {
    assert_linear_growth(|count| {
        let make_use = |i| format!("{} %c = eq %x, {i} if %c, ^out, ^used{i} ^used{i}:", make_array_use(i));
        make_function(count, |i| format!("%v{i} = fill %n, {i} br ^next{i}"), make_use) + "^out: ret 1 }"
    });
}

#[test]
fn exits_before_the_end_of_many_loans_grow_linearly() {
    assert_linear_growth(|count| {
        let make_step = |i| {
            let write = if i + 3 == count { "call @clear(%n)" } else { "" };
            format!("%v{i} = load @g{i} {write} %c = eq %n, {i} if %c, ^out, ^next{i}")
        };
        make_function(count, make_step, make_array_use)
            + "^out: ret 1 }\nauto fn @build() -> [i64] { %a = fill 1, 1 ret %a }\n"
            + &join_lines(count, |i| format!("global @g{i}: [i64] = @build"))
            + "noinline auto fn @clear(%n: i64) { %a = fill %n, 0\n"
            + &join_lines(count, |i| format!("store @g{i}, %a"))
            + "ret }"
    });
}

#[test]
fn weak_references_to_many_subclasses_grow_linearly() {
    assert_linear_growth(|count| {
        let make_subclass = |i| {
            format!(
                "class C{i} : Resource {{ x{i}: Resource }}
                 export auto fn @f{i}(%r: Resource) {{ %o = new C{i}({i}, %r) %w = downgrade %o ret }}"
            )
        };
        join_lines(count, make_subclass) + RESOURCE
    });
}

#[test]
fn callers_of_a_function_with_a_large_constant_grow_linearly() {
    assert_linear_growth(|count| {
        let elements = join_lines(4 * count, |i| format!("{i},"));
        format!("auto fn @lookup(%i: i64) -> i64 {{ %a = array i64({elements}) %x = get %a, %i ret %x }}\n")
            + &join_lines(count, |i| format!("export auto fn @f{i}(%i: i64) {{ %x = call @lookup(%i) print %x ret }}"))
    });
}

/// Returns a `@main(%n)` that acquires and releases resources and takes its exit number `%n`, and for each exit the
/// output that the language's rules require.
fn generate_decoder(seed: u64) -> (String, Vec<String>) {
    const STEP_COUNT: usize = 70;
    let mut bytes = bytes_of_seed(seed).into_iter().cycle();
    let mut choose_below = |limit: usize| usize::from(bytes.next().unwrap()) % limit;
    let (mut source, mut output, mut expected_outputs) = (String::new(), String::new(), Vec::new());
    // Resource `id` is named `%v{id}`, so `live_ids` is in the order of the names' first appearance.
    let mut live_ids: Vec<usize> = Vec::new();
    for id in 1..=STEP_COUNT {
        live_ids.push(id);
        _ = writeln!(source, "%v{id} = new Resource({id}) %a{id} = fill 1, {id} %c = eq %n, {id}");
        let used_id = live_ids[choose_below(live_ids.len())];
        let branch = format!("if %c, ^exit{id}, ^next{id} ^exit{id}:");
        // The exit's code, its output, and the resource that it keeps alive and releases last.
        let (exit, exit_output, kept_id) = match choose_below(6) {
            0 => (format!("if %c, ^fail({id}), ^next{id}"), format!("fail {id}\n"), None),
            1 => (format!("{branch} print \"own\" br ^fail({id})"), format!("own\nfail {id}\n"), None),
            2 => (format!("{branch} print \"trap\" trap \"{id}\""), "trap\n".to_owned(), None),
            3 => (format!("{branch} %x = get %a{id}, 0 print \"got\", %x ret"), format!("got {id}\n"), None),
            4 => (format!("{branch} print \"kept\" keep %v{used_id} ret"), "kept\n".to_owned(), Some(used_id)),
            _ => {
                let code = format!(
                    "%r = call @check(%c, %v{used_id}) match %r {{ Ok: ^next{id}, Err: ^exit{id} }}
                     ^exit{id}: %e = field %r, Err.cause print \"error\" keep %e ret"
                );
                (code, "error\n".to_owned(), Some(used_id))
            }
        };
        _ = writeln!(source, "{exit} ^next{id}:");
        let released = live_ids.iter().rev().filter(|&&id| Some(id) != kept_id).map(|id| format!("{id}\n"));
        let last_release = kept_id.map_or(String::new(), |id| format!("{id}\n"));
        expected_outputs.push(output.clone() + &released.collect::<String>() + &exit_output + &last_release);
        if choose_below(8) == 0 {
            let released_id = live_ids.remove(choose_below(live_ids.len()));
            _ = writeln!(source, "keep %v{released_id}");
            _ = writeln!(output, "{released_id}");
        }
    }
    for id in live_ids {
        _ = writeln!(source, "keep %v{id} %x = get %a{id}, 0");
    }
    let source = format!(
        "{RESOURCE} data Result {{ Ok, Err(cause: Resource) }}
         noinline auto fn @check(%fails: bool, %cause: Resource) -> Result {{ if %fails, ^bad, ^ok
           ^bad: %r = make Result.Err(%cause) ret %r ^ok: %r = make Result.Ok ret %r }}
         auto fn @main(%n: i64) {{\n{source} ret ^fail(%code: i64): print \"fail\", %code ret }}"
    );
    (source, expected_outputs)
}

#[test]
fn each_exit_of_a_generated_decoder_releases_in_order() {
    for seed in crate::get_seeds(6) {
        let (source, expected_outputs) = generate_decoder(seed);
        let module = load_module(&source);
        assert!(print_module(&module).contains("^cleanup"), "seed {seed} shares no cleanup");
        for module in [module.clone(), optimize_module(module)] {
            for (exit, expected) in (1..).zip(&expected_outputs) {
                let mut output = Vec::new();
                interp::run(&module, &[exit], &mut output, &interp::Options::default());
                assert_eq!(String::from_utf8(output).unwrap(), *expected, "seed {seed}, exit {exit}");
            }
        }
    }
}

#[test]
fn both_loaders_give_one_result_and_one_tree_for_shared_cleanup() {
    let make_step = |i| format!("%v{i} = fill %n, {i} %c = eq %n, {i} if %c, ^bad{i}, ^next{i} ^bad{i}: ret {i}");
    let source = make_function(60, make_step, make_array_use) + "}";
    let stripped = text::load_stripped([("input.rcir".to_owned(), source.clone().into())], &Workers::default());
    let optimized = print_module(&optimize_module(load_module(&source)));
    assert_eq!(print_module(&optimize_module(stripped.unwrap())), optimized);
    assert_eq!(optimized.matches("switch").count(), 1);
}

#[test]
fn generated_programs_behave_alike_with_all_cleanup_shared() {
    let mut plan = Plan::default();
    plan.set("place", "cleanup", 0).unwrap();
    let (checker, pipeline) = (Checker::default(), Pipeline::parse(&plan.to_string()).unwrap());
    let mut shared_count = 0;
    for seed in crate::get_seeds(30) {
        let mut module = load_module(&generate(seed, &GenerateOptions::default()));
        if let Err(violation) = checker.check(&Check::Optimize(plan.clone()), &module) {
            panic!("seed {seed}: {}", violation.message);
        }
        pipeline.run(&mut module, &Workers::default()).unwrap();
        shared_count += usize::from(print_module(&module).contains("^cleanup"));
    }
    assert!(shared_count > 0, "no generated program has shared cleanup");
}
