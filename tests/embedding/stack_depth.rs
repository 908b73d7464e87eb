//! The stack use of optimized native programs, against the bound in `docs/language.md`.
//!
//! Each generated case is a cycle of functions that recurses to a given depth, and measures the stack pointer there.

use crate::get_seeds;
use crate::sandbox::Sandbox;
use rcopt::testing::bytes_of_seed;
use std::fmt::Write;

/// The bytes that optimization may add for each active call, besides a word for each value.
const BYTES_PER_CALL: i64 = 256;
/// The most values that a generated function keeps across its recursive call.
const LIVE_VALUES: i64 = 8;
/// Each case runs to this depth and to twice this depth. It is a multiple of every cycle's length.
const DEPTH: i64 = 600;
const CASES_PER_MODULE: usize = 32;

const SUPPORT: &str = "
global @deepest: i64 = 0
global @deinit_result: i64 = 0
class Pair { left: i64, right: i64 }
noinline auto fn @get_stack_pointer() -> i64 { %p = stack 8, 8 %address = bitcast i64 %p ret %address }
noinline auto fn @read_array(%a: &[i64], %i: i64) -> i64 { %i = and %i, 3 %x = get %a, %i ret %x }
noinline auto fn @read_pair(%p: &Pair) -> i64 { %x = load %p, left %y = load %p, right %x = xor %x, %y ret %x }
";

/// How one function of a cycle runs the next.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Link {
    Become,
    BecomeClosure,
    Call,
    CallClosure,
    Deinit,
    Callback,
}

impl Link {
    const ALL: [Link; 6] =
        [Link::Become, Link::BecomeClosure, Link::Call, Link::CallClosure, Link::Deinit, Link::Callback];

    /// Returns how many calls stay active while the next function runs.
    fn count_active_calls(self) -> i64 {
        match self {
            Link::Become | Link::BecomeClosure => 0,
            Link::Call | Link::CallClosure => 1,
            Link::Deinit | Link::Callback => 2,
        }
    }
}

struct Case {
    seed: u64,
    choices: std::vec::IntoIter<u8>,
    links: Vec<Link>,
    items: String,
    /// The instructions that run it to `%depth` and to `%twice`, and print each result with the stack use below `%top`.
    driver: String,
}

impl Case {
    fn generate(seed: u64) -> Case {
        let choices = bytes_of_seed(seed).into_iter();
        let mut case = Case { seed, choices, links: Vec::new(), items: String::new(), driver: String::new() };
        let is_tail_cycle = case.choose_below(4) == 0;
        for _ in 0..=case.choose_below(3) {
            let index = case.choose_below(if is_tail_cycle { 2 } else { Link::ALL.len() });
            case.links.push(Link::ALL[index]);
        }
        writeln!(case.items, "data Text{seed} {{ Of(bytes: [i8]) }}").unwrap();
        for index in 0..case.links.len() {
            // `conventions` only turns an owned parameter into a borrowed one in a function that never allocates.
            case.write_function(index, !is_tail_cycle);
        }
        for depth in ["%depth", "%twice"] {
            let text = case.format_text();
            let call = format!("%result = call @step{seed}.0(%text, {depth})");
            writeln!(case.driver, "{text} {call} %low = load @deepest %used = sub %top, %low print %result, %used")
                .unwrap();
        }
        let params = "%top: i64, %depth: i64, %twice: i64";
        writeln!(case.items, "noinline auto fn @run{seed}({params}) {{ {} ret }}", case.driver).unwrap();
        case
    }

    fn choose_below(&mut self, limit: usize) -> usize {
        usize::from(self.choices.next().expect("a seed has enough bytes")) % limit
    }

    fn format_text(&self) -> String {
        format!("%bytes = string \"x\" %text = make Text{}.Of(%bytes)", self.seed)
    }

    /// Returns instructions that build arrays and objects which never escape, and add what they hold to `%total`.
    fn generate_allocations(&mut self, count: usize) -> String {
        let mut code = String::new();
        for _ in 0..count {
            match [0, 4, 24, 32, 32][self.choose_below(5)] {
                0 => code.push_str("%pair = new Pair(%n, %total) %x = call @read_pair(%pair)"),
                length => {
                    write!(code, "%a = fill {length}, 0 %a = set %a, 1, %n %x = call @read_array(%a, %n)").unwrap()
                }
            }
            code.push_str(" %total = add %total, %x\n");
        }
        code
    }

    fn write_function(&mut self, index: usize, has_work: bool) {
        let (seed, text) = (self.seed, self.format_text());
        let (name, next) = (format!("{seed}.{index}"), format!("@step{seed}.{}", (index + 1) % self.links.len()));
        let mut work = String::new();
        if has_work && self.choose_below(2) == 0 {
            let count = 1 + self.choose_below(5);
            work = self.generate_allocations(count);
        } else if has_work {
            // A second caller keeps rcopt from inlining the helper, and leaves that to LLVM.
            let code = self.generate_allocations(3);
            writeln!(self.items, "auto fn @help{name}(%n: i64) -> i64 {{ %total = copy 0 {code} ret %total }}")
                .unwrap();
            writeln!(self.driver, "%helped = call @help{name}(%depth) store @deinit_result, %helped").unwrap();
            work = format!("%total = call @help{name}(%n)");
        }
        let (link, closure_type) = (self.links[index], format!("fn(Text{seed}, i64) -> i64"));
        let (items, transfer) = match link {
            Link::Become => (String::new(), format!("become {next}(%text, %m)")),
            Link::Call => (String::new(), format!("%r = call {next}(%text, %m)")),
            Link::BecomeClosure | Link::CallClosure => (
                format!(
                    "global @next{name}: {closure_type} = @init{name}
                     auto fn @init{name}() -> {closure_type} {{ %c = closure {next}() ret %c }}"
                ),
                format!(
                    "%k = load @next{name} {} %k(%text, %m)",
                    if link == Link::CallClosure { "%r = call" } else { "become" }
                ),
            ),
            Link::Deinit => (
                format!(
                    "class Job{seed}_{index} deinit @finish{name} {{ n: i64 }}
                     auto fn @finish{name}(%job: &Job{seed}_{index}) {{
                       %n = load %job, n {text} %r = call {next}(%text, %n) store @deinit_result, %r ret
                     }}"
                ),
                format!("%job = new Job{seed}_{index}(%m) %r = load @deinit_result"),
            ),
            Link::Callback => (
                format!("auto fn @enter{name}(%n: i64) -> i64 {{ {text} %r = call {next}(%text, %n) ret %r }}"),
                format!("%p = address @enter{name} %r = call extern fn(i64) -> i64 %p(%m)"),
            ),
        };
        let ending = if link.count_active_calls() == 0 { "" } else { "%r = shr %r, 1 %r = sub %total, %r ret %r" };
        writeln!(
            self.items,
            "{items}
             auto fn @step{name}(%given: Text{seed}, %n: i64) -> i64 {{
               %word = field %given, Of.bytes
               %length = len %word
               %is_done = le %n, 0
               if %is_done, ^end, ^more
             ^end:
               %low = call @get_stack_pointer()
               store @deepest, %low
               ret %length
             ^more:
               %total = copy %n
               {work}
               %m = sub %n, %length
               {text}
               {transfer}
               {ending}
             }}"
        )
        .unwrap();
    }

    /// Returns how many more calls are active, as written, once the recursion is `DEPTH` deeper.
    fn count_added_calls(&self) -> i64 {
        self.links.iter().map(|link| link.count_active_calls()).sum::<i64>() * DEPTH / self.links.len() as i64
    }
}

/// Builds the sandbox's module with `flags`. Returns each case's two results, and how much more stack the deeper run used.
fn measure_cases(sandbox: &Sandbox, flags: &str) -> Vec<([i64; 2], i64)> {
    let output =
        sandbox.sh(&format!("rcopt build {flags} cases.rcir -o cases && ./cases {DEPTH}")).with_status(0).stdout;
    let numbers: Vec<i64> = output.split_whitespace().map(|number| number.parse().unwrap()).collect();
    numbers.chunks(4).map(|case| ([case[0], case[2]], case[3] - case[1])).collect()
}

#[test]
fn recursion_stays_within_the_stack_bound() {
    let cases: Vec<Case> = get_seeds(CASES_PER_MODULE as u64).map(Case::generate).collect();
    for cases in cases.chunks(CASES_PER_MODULE) {
        let items: String = cases.iter().map(|case| &*case.items).collect();
        let drivers: String =
            cases.iter().map(|case| format!("call @run{}(%top, %depth, %twice)\n", case.seed)).collect();
        let main = format!("%top = call @get_stack_pointer() %twice = mul %depth, 2\n{drivers}ret");
        let sandbox =
            Sandbox::with(&[("cases.rcir", &format!("{SUPPORT}{items}auto fn @main(%depth: i64) {{ {main} }}"))]);
        let [written, optimized] = ["-O0", ""].map(|flags| measure_cases(&sandbox, flags));
        assert_eq!([written.len(), optimized.len()], [cases.len(); 2]);
        let mut failures = String::new();
        for ((case, (expected, written_bytes)), (actual, bytes)) in cases.iter().zip(written).zip(optimized) {
            let Case { seed, links, items, .. } = case;
            assert_eq!(actual, expected, "the results of seed {seed}:\n{items}");
            let limit = written_bytes + case.count_added_calls() * (BYTES_PER_CALL + 8 * LIVE_VALUES);
            if bytes > limit {
                writeln!(failures, "seed {seed}, {links:?}: {bytes} bytes, {written_bytes} at -O0, limit {limit}")
                    .unwrap();
            }
        }
        assert!(failures.is_empty(), "{DEPTH} more levels of recursion take too much stack:\n{failures}");
    }
}
