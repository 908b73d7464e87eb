//! What the interpreter, native programs and `explain` must agree on to write one profile format.

use super::{FuncId, Pos, ProgramPoint};

/// The maximum number of characters in a line of a profile or of an explanation.
pub const MAX_LINE_WIDTH: usize = 160;

/// The maximum length in bytes of a path in a profile, beyond which leading directories are omitted.
const MAX_PATH_LENGTH: usize = 60;

/// One instruction of a module. Each version of a function, and each inlined copy, has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InstRef {
    pub func: FuncId,
    pub point: ProgramPoint,
}

/// The text that a profile prints beside its counts.
#[derive(Clone, Debug, Default)]
pub struct ProfileReasons {
    /// The line that follows the table, and identifies the program.
    pub fingerprint_line: String,
    /// The instructions that can retain, allocate or copy, in ascending order.
    pub instructions: Vec<InstReasons>,
}

/// Why one instruction retains, allocates and copies.
#[derive(Clone, Debug)]
pub struct InstReasons {
    pub inst: InstRef,
    pub pos: Pos,
    /// The reasons for its retains, allocations and copying updates. Each fits in a row, and may be empty.
    pub reasons: [String; 3],
}

/// Replaces the leading directories of a long `path` with `...`, so that a row of a profile has room for its reason.
pub fn abbreviate_path(path: &str) -> String {
    let mut separators = path.match_indices(['/', '\\']).map(|(index, _)| index);
    let last_separator = separators.clone().next_back();
    match separators.find(|index| path.len() - index + 3 <= MAX_PATH_LENGTH).or(last_separator) {
        Some(index) if path.len() > MAX_PATH_LENGTH && index > 3 => format!("...{}", &path[index..]),
        _ => path.to_owned(),
    }
}
