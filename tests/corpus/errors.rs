//! Checks the modules under `corpus/errors`, each of which breaks one rule.

use crate::case::Case;
use rcopt::ir::Workers;
use std::path::Path;

const MARK: &str = "// error: ";

/// The errors are just those that the lines are marked with. If there is an `.expected` file, they are shown as in it.
pub fn reported_as_marked(case: &Case) {
    let text = std::fs::read_to_string(&case.path).unwrap();
    let marks = text.lines().zip(1..).filter_map(|(line, number)| Some((number, line.split_once(MARK)?.1.to_owned())));
    let errors = rcopt::text::load(&[(&case.path, text.as_bytes())], &Workers::default()).expect_err("it is rejected");
    let reported = errors.diagnostics.iter().map(|error| {
        (errors.sources.locate(error.pos).map_or(0, |at| at.line), format!("{}: {}", error.code, error.message))
    });
    assert_eq!(reported.collect::<Vec<_>>(), marks.collect::<Vec<_>>(), "\n{errors}");

    let expected = Path::new(&case.path).with_extension("expected");
    if expected.exists() {
        snapbox::assert_data_eq!(format!("{errors}\n"), snapbox::Data::read_from(&expected, None).raw());
    }
}
