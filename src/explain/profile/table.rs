//! The text of a profile. `llvm/runtime/counters.ll` writes the same.
//!
//! ```text
//!    retains allocations     copies  line
//!       1000        1000       1000  grid.x:12  this `push` copies `%row`: it is used again on line 13
//! # program 5b0e1d7c22a4f391, code 0c9d41e8b7a65f02; counts by instruction, for `--profile SAVED`:
//! # 0.1.1=0,1000,1000 0.1.0=1000,0,0
//! ```
//!
//! An instruction is named by the indices of its function, its block and itself. Older profiles end with the table.

use super::fingerprint::Fingerprint;
use super::{Profile, ProfileLine};
use crate::ir::{Block, FuncId, InstRef, MAX_LINE_WIDTH, ProgramPoint, abbreviate_path};
use std::fmt;

const HEADER: &str = "   retains allocations     copies  line";
/// The number of characters that a reason gets even if the name of its file leaves no room.
const MIN_REASON_WIDTH: usize = 40;

/// Splits `file:line`.
pub fn split_line_name(name: &str) -> Option<(&str, u32)> {
    let (file, line) = name.rsplit_once(':')?;
    Some((file, line.parse().ok()?))
}

fn abbreviate_line_name(name: &str) -> String {
    split_line_name(name).map_or_else(|| name.to_owned(), |(file, line)| format!("{}:{line}", abbreviate_path(file)))
}

/// Returns the number of characters that are left for the reason in the row of the line `name`.
pub fn get_reason_width(name: &str) -> usize {
    let used_width = HEADER.len() - "line".len() + abbreviate_line_name(name).len() + "  ".len();
    MAX_LINE_WIDTH.saturating_sub(used_width).max(MIN_REASON_WIDTH)
}

impl Profile {
    /// Reads a profile back from all that a program wrote to standard error. Returns `None` if there is none.
    /// [`attribute`](Self::attribute) then matches it with a module.
    pub fn parse(text: &str) -> Option<Profile> {
        let mut rows = text.lines().skip_while(|line| !line.trim_end().ends_with(HEADER.trim_start())).peekable();
        rows.next()?;
        let mut profile = Profile::default();
        while let Some(line) = rows.peek().and_then(|row| parse_row(row)) {
            profile.lines.push(line);
            rows.next();
        }
        profile.fingerprint = rows.next().and_then(Fingerprint::parse);
        if profile.fingerprint.is_some() {
            let entries = rows.map_while(|row| row.strip_prefix("# ")).flat_map(str::split_whitespace);
            profile.instructions = entries.filter_map(parse_instruction).collect();
        }
        Some(profile)
    }
}

fn parse_row(row: &str) -> Option<ProfileLine> {
    let (mut rest, mut counts) = (row, [0; 3]);
    for count in &mut counts {
        let (digits, after) = rest.trim_start().split_once(' ')?;
        (*count, rest) = (digits.parse().ok()?, after);
    }
    // A file's name may have spaces and colons of its own.
    let rest = rest.trim();
    let mut ends = rest.match_indices("  ").map(|(index, _)| index).chain([rest.len()]);
    let end = ends.find(|&end| split_line_name(&rest[..end]).is_some())?;
    let (name, reason) = (rest[..end].to_owned(), rest[end..].trim_start().to_owned());
    Some(ProfileLine { name, counts, reason, ..ProfileLine::default() })
}

fn parse_triple<T: std::str::FromStr>(text: &str, separator: char) -> Option<[T; 3]> {
    text.split(separator).map(|number| number.parse().ok()).collect::<Option<Vec<T>>>()?.try_into().ok()
}

fn parse_instruction(entry: &str) -> Option<(InstRef, [u64; 3])> {
    let (indices, counts) = entry.split_once('=')?;
    let [func, block, index] = parse_triple::<u32>(indices, '.')?;
    // An entity reserves the highest index.
    if func == u32::MAX || block == u32::MAX {
        return None;
    }
    let point = ProgramPoint::new(Block::from_u32(block), index as usize);
    Some((InstRef { func: FuncId::from_u32(func), point }, parse_triple(counts, ',')?))
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADER}")?;
        for ProfileLine { name, counts: [retains, allocations, copies], reason, .. } in &self.lines {
            let gap = if reason.is_empty() { "" } else { "  " };
            writeln!(f, "{retains:10} {allocations:11} {copies:10}  {}{gap}{reason}", abbreviate_line_name(name))?;
        }
        let Some(fingerprint) = self.fingerprint else { return Ok(()) };
        write!(f, "{fingerprint}")?;
        let mut width = MAX_LINE_WIDTH;
        for (InstRef { func, point }, [retains, allocations, copies]) in &self.instructions {
            let (func, block, index) = (func.as_u32(), point.block.as_u32(), point.index());
            let entry = format!(" {func}.{block}.{index}={retains},{allocations},{copies}");
            if width + entry.len() > MAX_LINE_WIDTH {
                f.write_str("\n#")?;
                width = 1;
            }
            f.write_str(&entry)?;
            width += entry.len();
        }
        writeln!(f)
    }
}
