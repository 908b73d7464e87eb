//! Source files and source positions.

use super::SourceName;
use cranelift_entity::PrimaryMap;

use rustc_hash::FxHashMap;
use std::sync::{Arc, OnceLock};

/// A position in one of the front end's source files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Origin {
    pub file: SourceName,
    pub line: u32,
    pub column: u32,
}

/// The source position of an instruction or a declaration, which [`Sources::locate`] resolves. The default is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pos {
    /// A byte offset into the concatenation of the module's `.rcir` files (see [`SourceFile::start`]), or 0 if unknown.
    /// An offset beyond all files identifies only an [`Origin`].
    pub offset: u32,
}

/// A position as shown to a user. Lines and columns count from 1, columns in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Location<'a> {
    pub file: &'a str,
    pub line: u32,
    pub column: u32,
}

impl std::fmt::Display for Location<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// One `.rcir` file.
#[derive(Clone, Debug)]
pub struct SourceFile {
    pub name: String,
    pub text: Arc<String>,
    /// The [`Pos::offset`] of its first byte.
    pub start: u32,
    /// The line and column at every multiple of `CHECKPOINT_STRIDE` bytes, so that a lookup takes constant time.
    checkpoints: OnceLock<Vec<(u32, u32)>>,
}

const CHECKPOINT_STRIDE: usize = 256;

/// Returns the line and column at the end of `text`, which starts at `line` and `column`.
fn advance_position((line, column): (u32, u32), text: &[u8]) -> (u32, u32) {
    let count_chars = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte & 0xc0 != 0x80).count() as u32;
    match memchr::memrchr(b'\n', text) {
        Some(last) => (line + memchr::memchr_iter(b'\n', text).count() as u32, 1 + count_chars(&text[last + 1..])),
        None => (line, column + count_chars(text)),
    }
}

impl SourceFile {
    /// Returns the line and column of `offset`, a [`Pos::offset`] in this file.
    pub fn line_and_column(&self, offset: u32) -> (u32, u32) {
        let byte_index = self.text.len().min(offset.saturating_sub(self.start) as usize);
        let checkpoints = self.checkpoints.get_or_init(|| {
            let mut checkpoints = vec![(1, 1)];
            for chunk in self.text.as_bytes().chunks(CHECKPOINT_STRIDE) {
                checkpoints.push(advance_position(checkpoints[checkpoints.len() - 1], chunk));
            }
            checkpoints
        });
        advance_position(
            checkpoints[byte_index / CHECKPOINT_STRIDE],
            &self.text.as_bytes()[byte_index - byte_index % CHECKPOINT_STRIDE..byte_index],
        )
    }
}

/// The text that a module was parsed from, and the front end's source files and positions.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    files: Vec<SourceFile>,
    names: PrimaryMap<SourceName, Arc<str>>,
    by_name: FxHashMap<Arc<str>, SourceName>,
    /// Sorted by offset. They are stored here so that instructions stay small.
    origins: Vec<(u32, Origin)>,
}

impl Sources {
    /// Adds a file. Returns `None` if the total size of the files would exceed 4 GiB.
    pub fn add_file(&mut self, name: &str, text: String) -> Option<&SourceFile> {
        let start = self.next_offset();
        start.checked_add(u32::try_from(text.len() + 1).ok()?)?;
        self.files.push(SourceFile { name: name.to_owned(), text: text.into(), start, checkpoints: OnceLock::new() });
        self.files.last()
    }

    /// Returns the first offset after all that are in use.
    fn next_offset(&self) -> u32 {
        let end = self.files.last().map_or(0, |last| last.start + last.text.len() as u32);
        end.max(self.origins.last().map_or(0, |last| last.0)).saturating_add(1)
    }

    /// Associates each offset in the `.rcir` files with its position in the front end's source.
    pub fn add_origins(&mut self, origins: impl IntoIterator<Item = (u32, Origin)>) {
        self.origins.extend(origins);
        self.origins.sort_by_key(|&(offset, _)| offset);
        self.origins.dedup();
    }

    /// Returns a new position that is in no `.rcir` file and resolves to `origin`.
    pub fn add_origin(&mut self, origin: Origin) -> Pos {
        let offset = self.next_offset();
        self.origins.push((offset, origin));
        Pos { offset }
    }

    /// Returns the front end's source position for `pos`, if it provided one.
    pub fn origin(&self, pos: Pos) -> Option<Origin> {
        self.origins.binary_search_by_key(&pos.offset, |&(offset, _)| offset).ok().map(|index| self.origins[index].1)
    }

    /// Returns the `.rcir` files, in the order in which they were added.
    pub fn files(&self) -> &[SourceFile] {
        &self.files
    }

    /// Returns the file that contains `offset`, a [`Pos::offset`].
    pub fn file_at(&self, offset: u32) -> Option<&SourceFile> {
        self.files[..self.files.partition_point(|file| file.start <= offset)]
            .last()
            .filter(|file| (offset - file.start) as usize <= file.text.len())
    }

    /// Returns the index of `name`, the name of one of the front end's source files, and adds it if it is new.
    pub fn intern_name(&mut self, name: &str) -> SourceName {
        if let Some(&id) = self.by_name.get(name) {
            return id;
        }
        let id = self.names.push(name.into());
        self.by_name.insert(self.names[id].clone(), id);
        id
    }

    pub fn name(&self, name: SourceName) -> &str {
        &self.names[name]
    }

    /// Returns the front end's source position for `pos` if it provided one, and otherwise the position in the `.rcir`
    /// text.
    pub fn locate(&self, pos: Pos) -> Option<Location<'_>> {
        let to_location = |Origin { file, line, column }| Location { file: self.name(file), line, column };
        self.origin(pos).map(to_location).or_else(|| self.locate_in_text(pos))
    }

    /// Returns the location of `pos` in the `.rcir` text.
    pub fn locate_in_text(&self, pos: Pos) -> Option<Location<'_>> {
        let file = self.file_at(pos.offset)?;
        let (line, column) = file.line_and_column(pos.offset);
        Some(Location { file: &file.name, line, column })
    }
}
