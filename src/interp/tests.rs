//! What the corpus cannot show: faults in modules that do not verify, limits, reports, and hosts.

use super::*;
use crate::ir::Workers;
use crate::text;

const TYPES: &str = "data List { Nil, Cons(head: i64, tail: List) } class Box { item: [i64] }";

struct Ran {
    module: Module,
    output: String,
    outcome: Outcome,
}

/// Runs text without verifying it.
fn run_on(host: &mut dyn Host, source: &str, options: Options) -> Ran {
    let files = [("main.rcir", source.as_bytes()), ("types.rcir", TYPES.as_bytes())];
    let (module, mut output) = (text::parse(&files, &Workers::default()).unwrap(), Vec::new());
    let outcome = run_verified(Verified::new_unchecked(&module), &[], &mut output, &options, host, ()).0;
    Ran { module, output: String::from_utf8(output).unwrap(), outcome }
}

fn ran(source: &str) -> Ran {
    run_on(&mut NoHost, source, Options::default())
}

fn cause(body: &str) -> Cause {
    ran(&format!("fn @main() {{ {body} ret }}")).outcome.result.unwrap_err().cause
}

#[test]
fn the_checked_heap_finds_each_fault() {
    let boxed = "%e = array i64() %b = new Box(%e)";
    for (fault, body) in [
        (Fault::UseAfterFree, "%a = array i64(1) destroy %a %n = len %a".to_owned()),
        (Fault::UseAfterFree, "%a = array i64(1) destroy %a %b = array i64(2) %n = len %a".to_owned()),
        (Fault::UseAfterFree, "%a = array i64(1) %b = push %a, 2 %n = len %a".to_owned()),
        (Fault::UseAfterFree, format!("{boxed} %v = borrow %b, item %f = array i64() store %b, item, %f %n = len %v")),
        (Fault::DoubleRelease, "%a = array i64(1) destroy %a destroy %a".to_owned()),
        (Fault::UseOfTaken, format!("{boxed} %v = take %b, item %w = load %b, item")),
        (Fault::RefillWithoutTake, format!("{boxed} %v = array i64() refill %b, item, %v")),
        (Fault::StackEscape, "%a = array i64(1) #stack %b = copy %a".to_owned()),
        (Fault::StackEscape, "%a = array i64(1) #stack".to_owned()),
        (Fault::BadAddress, "%p = stack 8, 8 %q = offset %p, 1 %v = peek i64 %q".to_owned()),
        (Fault::BadPointer, format!("{boxed} %p = forget %b %c = adopt Box %p %d = adopt Box %p")),
    ] {
        assert!(matches!(cause(&body), Cause::Fault(found) if found == fault), "{body}");
    }
}

#[test]
fn each_trap_has_its_reason() {
    for (trap, body) in [
        (Trap::IndexOutOfRange, "%a = array i64(1) %v = get %a, -1"),
        (Trap::IndexOutOfRange, "%a = array i64() %b, %v = pop %a"),
        (Trap::IndexOutOfRange, "%a = array i64(1) %b = slice %a, 1, 0"),
        (Trap::NegativeLength, "%a = fill -1, 0"),
        (Trap::WrongVariant, "%l = make List.Nil %v = field %l, Cons.head"),
        (Trap::WrongType, "%a = erase 1 %v = cast i32 %a"),
        (Trap::DivisionByZero, "%v = urem 1, 0"),
        (Trap::NullPointer, "%b = acquire Box null"),
    ] {
        assert!(matches!(cause(body), Cause::Trap(found) if found == trap), "{body}");
    }
}

#[test]
fn a_trap_shows_its_calls() {
    let Ran { module, outcome, .. } =
        ran("fn @main() {\n  call @f() !\"a.x\":3:4\n  ret\n}\nfn @f() {\n  trap \"why\"\n}");
    assert_eq!(
        outcome.result.unwrap_err().show(&module.decls).to_string(),
        "trap: why at main.rcir:6:3\n  in @f at main.rcir:6:3\n  in @main at a.x:3:4"
    );
}

#[test]
fn a_leak_is_grouped_by_where_it_was_made_and_shows_its_cycle() {
    let Ran { module, outcome, .. } = ran(
        "class Node deinit @close { peers: [Node] } fn @close(%n: &Node) { ret }\nauto fn @main() {\n  %none = array Node()\n  \
        %n = new Node(%none)\n  %all = array Node(%n)\n  store %n, peers, %all\n  ret\n}",
    );
    assert_eq!((outcome.counts.leaked, outcome.leaks.lost), (2, 0));
    assert_eq!(
        outcome.leaks.show(&module.decls).to_string(),
        "warning: 2 objects leaked\n  1 of `Node`, made at main.rcir:4:3\n  1 of `[Node]`, made at main.rcir:5:3\n  \
         `Node` is not collected: it has a deinit, which only `collect` runs on garbage\n  \
         one cycle: Node.peers -> [Node][0] -> the first Node\n"
    );
    assert_eq!(ran("fn @main() { %a = array i64(1) ret }").outcome.leaks.lost, 1);
}

#[test]
fn the_profile_counts_by_position_hottest_first() {
    let source = "fn @main() {\n  %a = array i64(1)\n  %b = copy %a\n  %c = push %b, 2\n  destroy %c destroy %a ret }";
    let Ran { module, outcome, .. } = run_on(&mut NoHost, source, Options { profile: true, ..Options::default() });
    let line = |entry: &ProfileEntry| module.decls.sources.locate(entry.pos).unwrap().line;
    let rows: Vec<_> =
        outcome.profile.iter().map(|it| (line(it), it.retains, it.allocations, it.copying_updates)).collect();
    assert_eq!(rows, [(4, 0, 1, 1), (2, 0, 1, 0), (3, 1, 0, 0)]);
}

#[test]
fn deep_calls_and_deinits_take_none_of_the_hosts_stack() {
    let source = "data Next { End, To(link: Link) } class Link deinit @unlink { next: Next }
        auto fn @unlink(%link: &Link) { %end = make Next.End store %link, next, %end ret }
        auto fn @chain(%n: i64) -> Next { %more = gt %n, 0 if %more, ^more, ^end
          ^more: %n = sub %n, 1 %next = call @chain(%n) %link = new Link(%next) %to = make Next.To(%link) ret %to
          ^end: %end = make Next.End ret %end }
        auto fn @main() { %chain = call @chain(50000) print \"built\" ret }";
    let small_stack = std::thread::Builder::new().stack_size(1 << 20);
    let Ran { output, outcome, .. } = small_stack.spawn(|| ran(source)).unwrap().join().unwrap();
    assert_eq!((output.as_str(), outcome.result.unwrap(), outcome.counts.leaked), ("built\n", 0, 0));
    assert!(outcome.peak_frames > 50_000);
}

#[test]
fn each_limit_stops_a_program() {
    let options = Options { max_frames: 100, max_steps: 1000, max_bytes: 1 << 20, ..Options::default() };
    for (limit, body) in [
        (Limit::Frames(100), "call @main() ret"),
        (Limit::Steps(1000), "become @main()"),
        (Limit::Bytes(1 << 20), "%a = fill 0x7fffffffffffffff, 0 ret"),
    ] {
        let failure = run_on(&mut NoHost, &format!("fn @main() {{ {body} }}"), options).outcome.result.unwrap_err();
        assert!(matches!(failure.cause, Cause::Limit(found) if found == limit), "{body}");
    }
}

#[test]
fn a_host_can_keep_a_closure_call_it_and_let_it_go() {
    struct Keeper(u64);
    impl Host for Keeper {
        fn call(&mut self, name: &str, args: &[u64], guest: &mut Guest<'_, '_>) -> Result<u64, Stop> {
            let kept = self.0;
            match name {
                "keep" => self.0 = guest.copy(args[0])?,
                "fire" => return guest.call_closure(self, kept, args),
                _ => guest.destroy(self, kept)?,
            }
            Ok(0)
        }
    }
    let source = "extern fn @keep(&fn(i64) -> i64) extern fn @fire(i64) -> i64 extern fn @drop()
        class Loud deinit @bye {} fn @bye(%self: &Loud) { print \"bye\" ret }
        auto fn @twice(%loud: Loud, %n: i64) -> i64 { %n = add %n, %n ret %n }
        auto fn @main() { %loud = new Loud() %f = closure @twice(%loud) call @keep(%f)
          %n = call @fire(21) print %n call @drop() print \"end\" ret }";
    assert_eq!(run_on(&mut Keeper(0), source, Options::default()).output, "42\nbye\nend\n");
    assert!(matches!(ran(source).outcome.result.unwrap_err().cause, Cause::NeedsC(name) if name == "keep"));
}

#[test]
fn a_host_can_call_an_export() {
    struct Caller(&'static str);
    impl Host for Caller {
        fn call(&mut self, _: &str, args: &[u64], guest: &mut Guest<'_, '_>) -> Result<u64, Stop> {
            let name = self.0;
            guest.call_export(self, name, args)
        }
    }
    let source = "extern fn @back(i64) -> i64 export fn @twice(%n: i64) -> i64 { %m = add %n, %n ret %m }
        fn @main() { %n = call @back(21) print %n ret }";
    assert_eq!(run_on(&mut Caller("twice"), source, Options::default()).output, "42\n");
    let failure = run_on(&mut Caller("main"), source, Options::default()).outcome.result.unwrap_err();
    assert!(matches!(failure.cause, Cause::Host(message) if message.contains("does not export `@main`")));
}
