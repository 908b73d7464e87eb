//! Profiles: their reasons, and how a saved one is matched with a program.

use super::{awkward, collect_notes, optimized};
use crate::sandbox::Sandbox;
use rcopt::explain::{Kind, Profile};
use rcopt::interp;
use rcopt::ir::{InstRef, Module};
use rcopt::testing::{GenerateOptions, generate};
use serde_json::{Value, json};

/// `@wrap` is inlined twice, and only the copy in `@hot` runs often. Both allocate on line 3.
const INLINED: &str = "\
data List { Nil, Cons(head: [i8], tail: List) }
auto fn @wrap(%text: [i8], %list: List) -> List {
  %list = make List.Cons(%text, %list)
  ret %list
}
export noinline auto fn @cold(%text: &[i8], %list: List) -> List {
  %list = call @wrap(%text, %list)
  ret %list
}
export noinline auto fn @hot(%text: &[i8], %list: List) -> List {
  %list = call @wrap(%text, %list)
  ret %list
}
export auto fn @unused(%text: &[i8]) -> [i8] { ret %text }
auto fn @main(%n: i64) {
  %text = fill %n, #(i8: 97)
  %list = make List.Nil
  %list = call @cold(%text, %list)
  br ^loop
^loop:
  %list = call @hot(%text, %list)
  %n = sub %n, 1
  %again = gt %n, 0
  if %again, ^loop, ^done
^done:
  %head = field %list, Cons.head
  print %head
  ret
}
";

/// What the previous release wrote for `INLINED`.
const OLD_PROFILE: &str = "   retains allocations     copies  line
         0          21          0  old/a.rcir:3  `%text` is retained: this `make` takes a reference, but it is only borrowed from the caller; `make` allocates
        20           0          0  old/a.rcir:21  `%text` is retained: it is used again when this call of `@hot` next runs
         0           1          0  old/a.rcir:16  `fill` allocates, and makes a reference for each element
";

fn create_sandbox() -> Sandbox {
    let sandbox = Sandbox::with(&[("a.rcir", INLINED), ("old.profile", OLD_PROFILE)]);
    sandbox.prints("rcopt run --profile a.rcir 20 2> saved > /dev/null", "");
    sandbox
}

/// Returns the source function and the allocations of each note on line 3 that has any, from the JSON of `script`.
fn list_inlined_allocations(sandbox: &Sandbox, script: &str) -> Value {
    let listing: Value =
        serde_json::from_str(&sandbox.sh(&format!("{script} --format json")).with_status(0).stdout).unwrap();
    let mut allocations = json!({});
    for function in listing["functions"].as_array().unwrap() {
        let name = function["derived_from"].as_str().or(function["name"].as_str()).unwrap();
        for note in function["notes"].as_array().unwrap().iter().filter(|note| note["location"]["line"] == 3) {
            if note["counts"]["allocations"].as_u64() > Some(0) {
                allocations[name] = note["counts"]["allocations"].clone();
            }
        }
    }
    allocations
}

pub fn run_with_profile(module: &Module, args: &[i64]) -> Profile {
    let options = interp::Options { profile: true, ..Default::default() };
    Profile::new(module, &interp::run(module, args, &mut Vec::new(), &options).profile)
}

/// Checks that the notes on each instruction of `module` explain all its counts in `profile`.
#[track_caller]
pub fn check_counts_have_notes(module: &Module, profile: &Profile, name: &str) {
    let mut unexplained = profile.instructions.clone();
    for (func, note) in collect_notes(module) {
        if let Some(counts) = note.point.and_then(|point| unexplained.get_mut(&InstRef { func, point })) {
            let explained = profile.get_note_counts(func, &note);
            *counts = std::array::from_fn(|column| counts[column].saturating_sub(explained[column]));
        }
    }
    for (inst, counts) in unexplained {
        let body = &module.bodies[inst.func];
        let location = module.decls.sources.locate(body.inst_at(inst.point).pos);
        assert_eq!(counts, [0; 3], "{name}: {:?} at {location:?}", body.inst_at(inst.point));
    }
}

#[test]
fn every_count_of_a_generated_program_has_a_note() {
    let mut instruction_count = 0;
    for seed in crate::get_seeds(40) {
        let module = optimized(&generate(1000 + seed, &GenerateOptions::default()));
        let profile = run_with_profile(&module, &[]);
        check_counts_have_notes(&module, &profile, &format!("seed {}", 1000 + seed));
        instruction_count += profile.instructions.len();
    }
    assert!(instruction_count > 100, "{instruction_count}");
}

#[test]
fn retains_other_than_copies_have_notes() {
    let source = "data List { Nil, Cons(head: [i8], tail: List) }  class Cell { text: [i8] }
        extern fn @consume([i8])
        export auto fn @first(%list: List) -> [i8] { %head, %tail = unpack %list, Cons ret %head }
        export auto fn @same(%list: &List) -> List { ret %list }
        export auto fn @read(%cell: &Cell) -> [i8] { %text = load %cell, text ret %text }
        auto fn @send(%text: [i8]) { call @consume(%text) ret }
        export auto fn @bind(%text: [i8]) -> fn() { %action = closure @send(%text) ret %action }
        export auto fn @invoke(%action: &fn()) { call %action() print 1 ret }
        export auto fn @repeat(%text: &[i8], %n: i64) -> [[i8]] { %texts = fill %n, %text ret %texts }
        export auto fn @revive(%link: &weak Cell) -> Cell { upgrade %link, ^alive, ^dead ^alive(%cell: Cell): ret %cell ^dead: trap \"dead\" }";
    let module = optimized(source);
    let retains = collect_notes(&module).into_iter().filter(|(_, note)| note.kind == Kind::Retain);
    let reasons: Vec<_> = retains.map(|(func, note)| (&*module.decls.funcs[func].name, note.reason.unwrap())).collect();
    for expected in
        [("first", "shared-holder"), ("read", "stays-in"), ("repeat", "new-reference"), ("revive", "new-reference")]
    {
        assert!(reasons.contains(&expected), "{expected:?} is not in {reasons:?}");
    }
    assert!(
        reasons
            .iter()
            .any(|&(name, reason)| reason == "owned-captures" && name == "invoke" || name.starts_with("send")),
        "{reasons:?}"
    );
}

#[test]
fn interpreted_and_native_profiles_have_the_same_counts_by_instruction() {
    let sandbox = create_sandbox();
    sandbox.prints("rcopt build --dev --profile a.rcir -o a && ./a 20 2> native > /dev/null", "");
    let [interpreted, native] = ["saved", "native"].map(|name| Profile::parse(&sandbox.read(name)).unwrap());
    assert_eq!(interpreted, native);
    assert_eq!(interpreted.lines[0].reason, "this `make` allocates `List.Cons`: it is returned on line 12");
    let expected = json!({ "cold": 1, "hot": 20 });
    assert_eq!(list_inlined_allocations(&sandbox, "rcopt explain a.rcir --profile native"), expected);
}

#[test]
fn interpreted_and_native_profiles_blame_the_same_line() {
    for script in ["rcopt run --profile a.rcir 50", "rcopt build --profile a.rcir -o a && ./a 50"] {
        let table = awkward().sh(script).with_status(0).stderr;
        let hottest = &Profile::parse(&table).unwrap().lines[0];
        assert_eq!((&*hottest.name, hottest.counts[1]), ("main.x:7", 50), "{table}");
        assert!(hottest.counts[2] >= 49 && hottest.reason.starts_with("this `push` copies `%items`"), "{table}");
    }
}

#[test]
fn a_profile_keeps_its_counts_under_any_spelling_of_the_path() {
    let sandbox = create_sandbox();
    sandbox.write("commented.rcir", format!("{INLINED}// A comment changes no code.\n"));
    sandbox.prints("ln -s a.rcir link.rcir", "");
    for path in ["./a.rcir", "\"$PWD/a.rcir\"", "link.rcir", "- < a.rcir", "commented.rcir"] {
        let allocations = list_inlined_allocations(&sandbox, &format!("rcopt explain --profile saved {path}"));
        assert_eq!(allocations, json!({ "cold": 1, "hot": 20 }), "{path}");
    }
}

#[test]
fn the_profile_of_another_program_is_refused() {
    let sandbox = create_sandbox();
    sandbox.prints("mkdir other", "");
    sandbox.write("other/a.rcir", INLINED.replace("sub %n, 1", "sub %n, 2"));
    for command in ["explain", "report"] {
        let script = format!("rcopt {command} other/a.rcir --profile saved");
        sandbox.fails(&script, 1, "`saved` is not a profile of this program: it was recorded from another program");
    }
    sandbox.write("b.rcir", INLINED);
    sandbox.fails("rcopt explain b.rcir --profile old.profile", 1, "`old/a.rcir`, which matches no single file");
    sandbox.write("other/a.rcir", format!("\n{INLINED}"));
    sandbox.fails("rcopt explain other/a.rcir --profile old.profile", 1, "is not a profile of this program");
    sandbox.write("forged", format!("{}# 0.99.0=1,0,0\n", sandbox.read("saved")));
    sandbox.fails("rcopt explain a.rcir --profile forged", 1, "an instruction that does not exist");
}

#[test]
fn built_modules_that_share_their_text_are_different_programs() {
    let [first, second] = [1, 2].map(|number| {
        let workers = rcopt::ir::Workers::default();
        let mut builder =
            rcopt::builder::ModuleBuilder::from_text(&[("runtime.rcir", b"fn @idle() { ret }")], &workers).unwrap();
        let main = builder.declare_function("main", rcopt::ir::Signature::new([], [])).unwrap();
        let mut function = builder.define_auto(main).unwrap();
        let value = function.i64(number);
        function.print(&[value]).unwrap();
        function.ret(&[]).unwrap();
        function.finish().unwrap();
        builder.finish(&workers).unwrap()
    });
    let saved = Profile::parse(&run_with_profile(&first, &[]).to_string()).unwrap();
    assert!(saved.attribute(&first, &first).unwrap().is_exact);
    assert!(saved.attribute(&second, &second).unwrap_err().contains("another program"));
}

#[test]
fn the_retains_of_a_shared_holder_are_on_the_line_that_reads_its_field() {
    let module = optimized(
        "data List { Nil, Cons(head: [i8], tail: List) }
        export auto fn @same(%list: &List) -> List { ret %list }
        export auto fn @first(%list: List) -> [i8] {
          %head = field %list, Cons.head
          print 1
          ret %head
        }",
    );
    let notes = collect_notes(&module).into_iter().filter(|(_, note)| note.reason == Some("shared-holder"));
    assert_eq!(notes.map(|(_, note)| super::get_line(&module, note.pos)).collect::<Vec<_>>(), [4]);
}

#[test]
fn a_profile_without_counts_by_instruction_is_matched_by_line() {
    let sandbox = create_sandbox();
    sandbox.prints("head -4 saved > truncated; rcopt run -O0 --profile a.rcir 20 2> unoptimized > /dev/null", "");
    for saved in ["old.profile", "truncated", "unoptimized"] {
        let listing = sandbox.sh(&format!("rcopt explain ./a.rcir --profile {saved}")).with_status(0).stdout;
        // Two instructions can have the allocations of line 3, so neither is given them.
        assert!(listing.contains("up to 21 allocations") && listing.contains("1 allocation\n"), "{saved}: {listing}");
    }
    sandbox.prints("rcopt report ./a.rcir --profile old.profile -o a.html", "");
}

#[test]
fn a_profile_ranks_the_listing_and_hides_what_never_ran() {
    let listing = create_sandbox().sh("rcopt explain a.rcir --profile saved").with_status(0).stdout;
    assert!(!listing.contains("@unused"), "{listing}");
    for hot_count in ["20 allocations", "20 retains"] {
        let offsets = [hot_count, "this `fill` allocates"].map(|text| listing.find(text));
        assert!(offsets[0].is_some() && offsets.is_sorted(), "{listing}");
    }
    assert!(listing.contains("notes with no count in the profile"), "{listing}");
}

#[test]
fn a_profile_reads_back_among_other_output() {
    let table =
        "   retains allocations     copies  line\n         1           2          3  C:\\my  file.x:4  why  not\n";
    let profile = Profile::parse(&format!("a warning\n{table}{{\"retains\":1}}\n").replace('\n', "\r\n")).unwrap();
    assert_eq!((&*profile.lines[0].name, profile.to_string().as_str()), ("C:\\my  file.x:4", table));
    awkward().fails("rcopt report a.rcir --profile a.rcir", 1, "holds no profile");
}
