//! Matches a saved profile with a module, or refuses it.
//!
//! | the profile's fingerprint | its counts go to |
//! | --- | --- |
//! | Has the same optimized code | The instructions that incurred them |
//! | Has the same source text, which was optimized differently | Lines |
//! | Is missing, as in an older profile | Lines, if the files have the same names and the lines can have those counts |
//! | Is any other | Nothing: it is refused |

use super::fingerprint::Fingerprint;
use super::table::split_line_name;
use super::{Profile, ProfileLine, add_counts, line_name};
use crate::analysis::Shapes;
use crate::explain::Explainer;
use crate::explain::costs::{CostModel, iter_points, select_counts};
use crate::ir::{InstRef, Module, Pos};
use crate::text::show_plain;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The name of a file that was read from standard input.
const STDIN_NAME: &str = "<stdin>";

/// The source lines that have code, before or after optimization.
#[derive(Default)]
struct LineIndex<'m> {
    /// By file and line: a position on the line, and whether it can have retains, allocations and copies.
    files: BTreeMap<&'m str, FxHashMap<u32, (Pos, [bool; 3])>>,
}

impl<'m> LineIndex<'m> {
    fn add_module(&mut self, module: &'m Module) {
        let (decls, shapes) = (&module.decls, Shapes::new(&module.decls.types));
        for (func, body) in module.defined() {
            let model = CostModel { decls, shapes: &shapes, body };
            let labels = body.blocks.values().map(|block| block.pos).chain([decls.funcs[func].pos]);
            let insts = iter_points(body).map(|point| (body.inst_at(point).pos, model.get_possible_counts(point)));
            for (pos, possible_counts) in insts.chain(labels.map(|pos| (pos, [false; 3]))) {
                // An older profile names a label's line in the `.rcir` file.
                for location in [decls.sources.locate(pos), decls.sources.locate_in_text(pos)].into_iter().flatten() {
                    let lines = self.files.entry(location.file).or_default();
                    let (_, known) = lines.entry(location.line).or_insert((pos, [false; 3]));
                    *known = std::array::from_fn(|column| known[column] || possible_counts[column]);
                }
            }
        }
    }

    /// Returns the only file whose path ends with the most components of `saved_path`, and at least with its name.
    fn find_file(&self, saved_path: &str) -> Option<&'m str> {
        let count_common = |path: &str| {
            let path = show_plain(path);
            let pairs = path.rsplit(['/', '\\']).zip(saved_path.rsplit(['/', '\\']));
            pairs.take_while(|(left, right)| left == right).count() + usize::from(path == saved_path)
        };
        let best_count = self.files.keys().map(|path| count_common(path)).max().filter(|&count| count > 0)?;
        let mut best_paths = self.files.keys().copied().filter(|path| count_common(path) == best_count);
        let path = best_paths.next()?;
        best_paths.next().is_none().then_some(path)
    }
}

impl Profile {
    /// Returns this saved profile with its counts attributed to the instructions of `after`, and its lines named as
    /// `after` names them. `before` is the same module before optimization.
    ///
    /// # Errors
    ///
    /// If the profile is that of another program, says how it differs.
    pub fn attribute(&self, before: &Module, after: &Module) -> Result<Profile, String> {
        let fingerprint = Fingerprint::new(after);
        let (has_same_source, has_same_code) = match self.fingerprint {
            Some(saved) => (saved.source == fingerprint.source, saved.code == fingerprint.code),
            None => (false, false),
        };
        if self.fingerprint.is_some() && !has_same_source && !has_same_code {
            let options = if fingerprint.source == fingerprint.code { "with other options, " } else { "" };
            return Err(format!("it was recorded from another program, {options}or before this one was edited"));
        }
        if !has_same_code {
            let mut profile =
                Profile { lines: self.match_lines(before, after, has_same_source)?, ..Profile::default() };
            profile.attribute_lines(after);
            profile.sort_hottest_first();
            return Ok(profile);
        }
        let mut entries = Vec::new();
        for (&inst, &counts) in &self.instructions {
            let block = after.bodies.get(inst.func).and_then(|body| body.blocks.get(inst.point.block));
            if !block.is_some_and(|block| inst.point.index() <= block.insts.len()) {
                return Err("it has counts for an instruction that does not exist".to_owned());
            }
            entries.push((Some(inst), after.bodies[inst.func].inst_at(inst.point).pos, counts));
        }
        let mut profile = Profile::from_counts(after, fingerprint, entries.into_iter());
        if has_same_source && profile.sum_lines() != self.sum_lines() {
            profile.merge_lines(self.match_lines(before, after, true)?);
        }
        Ok(profile)
    }

    fn sum_lines(&self) -> [u64; 3] {
        let mut sums = [0; 3];
        for line in &self.lines {
            add_counts(&mut sums, line.counts);
        }
        sums
    }

    /// Adds the counts of `saved_lines` that no instruction has, as when the end of the file is missing.
    fn merge_lines(&mut self, saved_lines: Vec<ProfileLine>) {
        let indices: FxHashMap<String, usize> = self.lines.iter().map(|line| line.name.clone()).zip(0..).collect();
        for saved in saved_lines {
            match indices.get(&saved.name) {
                Some(&index) => self.lines[index].counts = saved.counts,
                None => self.lines.push(saved),
            }
        }
        self.sort_hottest_first();
    }

    /// Returns the lines with their positions and names in `after`. Unless the profile `has_same_source`, it is refused
    /// if a line has no code, or if over a quarter of them cannot have their counts.
    fn match_lines(&self, before: &Module, after: &Module, has_same_source: bool) -> Result<Vec<ProfileLine>, String> {
        let mut index = LineIndex::default();
        index.add_module(after);
        index.add_module(before);
        let only_file = if let [file] = after.decls.sources.files() { Some(&*file.name) } else { None };
        let mut files = FxHashMap::default();
        let (mut lines, mut impossible_names) = (Vec::<ProfileLine>::new(), Vec::new());
        for saved in &self.lines {
            let Some((saved_path, line_number @ 1..)) = split_line_name(&saved.name) else {
                lines.push(saved.clone());
                continue;
            };
            let may_be_renamed = has_same_source || saved_path == STDIN_NAME || only_file == Some(STDIN_NAME);
            let find_file = || index.find_file(saved_path).or(if may_be_renamed { only_file } else { None });
            let Some(file) = *files.entry(saved_path).or_insert_with(find_file) else {
                return Err(format!(
                    "it has counts for `{}`, which matches no single file of this program",
                    show_plain(saved_path)
                ));
            };
            let Some(&(pos, possible_counts)) = index.files.get(file).and_then(|lines| lines.get(&line_number)) else {
                return Err(format!("it has counts for `{}`, where this program has no code", show_plain(&saved.name)));
            };
            if saved.counts.iter().zip(possible_counts).any(|(&count, is_possible)| count > 0 && !is_possible) {
                impossible_names.push(&saved.name);
            }
            lines.push(ProfileLine { name: line_name(&after.decls.sources, pos), pos, ..saved.clone() });
        }
        if !has_same_source && impossible_names.len() * 4 > self.lines.len() {
            return Err(format!(
                "it has counts for `{}` that the code there cannot incur",
                show_plain(impossible_names[0])
            ));
        }
        Ok(lines)
    }

    /// Attributes each count of a line to the only instruction of `module` on that line that can incur it, if there is
    /// one.
    fn attribute_lines(&mut self, module: &Module) {
        let (sources, explainer) = (&module.decls.sources, Explainer::new(module));
        let get_key = |pos: Pos| sources.locate(pos).map(|location| (location.file, location.line));
        let line_indices: FxHashMap<_, usize> = self.lines.iter().map(|line| get_key(line.pos)).zip(0..).collect();
        let mut candidates = vec![<[Vec<InstRef>; 3]>::default(); self.lines.len()];
        for (func, body) in module.defined() {
            for cost in explainer.collect_costs(func) {
                let (inst, inst_ref) = (body.inst_at(cost.point), InstRef { func, point: cost.point });
                let Some(&line_index) = line_indices.get(&get_key(inst.pos)) else { continue };
                let has_copies = self.lines[line_index].counts[2] > 0;
                let [without_copies, with_copies] =
                    [0, has_copies.into()].map(|copies| select_counts(cost.kind, inst.op, [1, 1, copies]));
                for (column, insts) in candidates[line_index].iter_mut().enumerate() {
                    if without_copies[column] + with_copies[column] > 0 && insts.last() != Some(&inst_ref) {
                        insts.push(inst_ref);
                    }
                }
            }
        }
        for (line, candidates) in self.lines.iter_mut().zip(candidates) {
            for (column, insts) in candidates.iter().enumerate() {
                if let [inst] = insts[..]
                    && line.counts[column] > 0
                {
                    self.instructions.entry(inst).or_default()[column] = line.counts[column];
                    if !line.instructions.contains(&inst) {
                        line.instructions.push(inst);
                    }
                }
            }
        }
    }
}
