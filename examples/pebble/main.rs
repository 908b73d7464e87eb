//! A compiler for Pebble, a small language with data types, classes, closures and loops. `docs/embedding.md` walks
//! through it.
//!
//! ```text
//! cargo run --example pebble -- run examples/pebble/tour.pebble
//! ```

mod declare;
mod lower;
mod parse;
mod syntax;

use rcopt::ir::{Module, Workers};
use rcopt::opt::Pipeline;
use rcopt::{explain, interp, llvm, text};
use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

type Error = Box<dyn std::error::Error>;
type Result<T> = std::result::Result<T, Error>;

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [command, file] = &args[..] else { return usage() };
    let output: fn(&Module, &mut dyn Write) -> Result<()> = match command.as_str() {
        "run" => |module, out| run(module, out).map(|_| ()),
        "ir" => |module, out| Ok(text::write(module, &Workers::default(), out)?),
        "llvm" => emit,
        "explain" => |module, out| Ok(out.write_all(explain::text(module, &Default::default(), false).as_bytes())?),
        _ => return usage(),
    };
    let source = std::fs::read_to_string(file).map_err(|why| format!("{file}: {why}").into());
    match source.and_then(|source| output(&compile(file, &source)?, &mut std::io::stdout().lock())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn usage() -> ExitCode {
    eprintln!("usage: pebble run|ir|llvm|explain FILE");
    ExitCode::from(2)
}

/// From source text to an optimized module.
fn compile(file: &str, source: &str) -> Result<Module> {
    let mut module = declare::compile(file, &parse::parse(file, source)?)?;
    Pipeline::default().remarks(true).run(&mut module, &Workers::default())?;
    Ok(module)
}

fn run(module: &Module, out: &mut dyn Write) -> Result<interp::Counts> {
    let outcome = interp::run(module, &[], out, &interp::Options::default());
    outcome.result.map_err(|failure| failure.show(&module.decls).to_string())?;
    Ok(outcome.counts)
}

fn emit(module: &Module, out: &mut dyn Write) -> Result<()> {
    let code = llvm::emit(module, &llvm::Options::default(), &Workers::default()).map_err(|error| error.message)?;
    Ok(out.write_all(code.as_bytes())?)
}

fn error(file: &str, (line, column): syntax::Position, message: impl Display) -> Error {
    format!("{file}:{line}:{column}: error: {message}").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOUR: &str = include_str!("tour.pebble");

    fn tour_output() -> String {
        TOUR.lines().filter_map(|line| line.split_once("// prints: ")).map(|(_, line)| format!("{line}\n")).collect()
    }

    #[test]
    fn the_tour_runs_without_a_leak() {
        let mut output = Vec::new();
        let counts = run(&compile("tour.pebble", TOUR).unwrap(), &mut output).unwrap();
        assert_eq!(String::from_utf8(output).unwrap(), tour_output());
        assert_eq!(counts.leaked, 0);
    }

    #[test]
    fn a_retain_is_explained_by_its_pebble_name_and_position() {
        let source = "data List { Nil, Cons(head: Int, tail: List) }
            class Box(item: List)
            fn fill(a: Box, b: Box, n: Int) {
              let list = Cons(n, Nil);
              a.item = list;
              b.item = list;
            }
            fn main() { fill(Box(Nil), Box(Nil), 1); }";
        let mut module = declare::compile("m.pebble", &parse::parse("m.pebble", source).unwrap()).unwrap();
        Pipeline::parse("place").unwrap().remarks(true).run(&mut module, &Workers::default()).unwrap();
        let listing = explain::text(&module, &Default::default(), false);
        assert!(listing.contains("`%list` is retained: it is used again on line 6\n--> m.pebble:5:"), "{listing}");
    }

    #[test]
    fn errors_are_reported_at_their_source_position() {
        let cases = [
            ("fn main() { print(1 + true) }", "m.pebble:1:21", "must be `i64`"),
            ("fn main() {\n  print(x) }", "m.pebble:2:9", "`x` is not defined"),
            ("data D { A, B } fn main() { match A { A => 1 } }", "m.pebble:1:35", "leaves out `D.B`"),
            ("fn main() { 1 2 }", "m.pebble:1:15", "expected `;`"),
            (&format!("fn main() {{ {}", "(".repeat(10_000)), "m.pebble:1:113", "nested more than"),
        ];
        for (source, position, cause) in cases {
            let error = compile("m.pebble", source).unwrap_err().to_string();
            assert!(error.contains(position) && error.contains(cause), "{error}");
        }
    }
}
