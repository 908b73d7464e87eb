//! Writing results. A file is replaced whole or not at all.

use super::{Failure, Outcome, Temporaries, TemporaryDirectory};
use clap::{Args, ValueHint};
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

/// Writes a line to standard error. If that fails there is nobody left to tell.
pub fn tell(message: impl Display) {
    let line = format!("{}\n", message.to_string().trim_end_matches('\n'));
    let _ = io::stderr().write_all(line.as_bytes());
}

#[derive(Args, Default)]
pub struct Output {
    /// Write to this file instead of standard output
    #[arg(short = 'o', long = "output", value_name = "OUT", value_hint = ValueHint::FilePath)]
    pub path: Option<PathBuf>,
}

impl Output {
    /// Writes what `produce` returns, as the last step of a command.
    pub fn write(&self, temporaries: &Temporaries, produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Outcome {
        let result = match self.file() {
            None => buffered(io::stdout().lock(), produce),
            Some(path) => Staged::beside(temporaries, path).and_then(|staged| match staged {
                Some(staged) => buffered(File::create(staged.path())?, produce).and_then(|()| staged.commit()),
                None => buffered(File::options().append(true).open(path)?, produce),
            }),
        };
        result.map(|()| 0).map_err(|error| self.failure(&error))
    }

    /// Writes `text`, as the last step of a command.
    pub fn print(&self, temporaries: &Temporaries, text: &str) -> Outcome {
        self.write(temporaries, |out| out.write_all(text.as_bytes()))
    }

    /// Has `produce` create a file at the path that it is given, which then becomes the output.
    pub fn create(&self, temporaries: &Temporaries, produce: impl FnOnce(&Path) -> Result<(), Failure>) -> Outcome {
        let failure = |error| self.failure(&error);
        if let Some(staged) =
            self.file().map(|path| Staged::beside(temporaries, path)).transpose().map_err(failure)?.flatten()
        {
            produce(&staged.path())?;
            return staged.commit_as_made().map(|()| 0).map_err(failure);
        }
        let directory = temporaries.create_directory()?;
        let path = directory.path().join("out");
        produce(&path)?;
        self.write(temporaries, |out| io::copy(&mut File::open(&path)?, out).map(drop))
    }

    /// Fails if the output is the same file as one of `inputs`, under any name. The input `-` is standard input.
    pub fn reject_inputs(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<(), Failure> {
        let Some(output) = self.file().filter(|path| path.is_file()).and_then(get_file_identity) else { return Ok(()) };
        for input in inputs {
            let input = input.as_ref();
            let path = if input.as_os_str() == "-" { Path::new("/dev/stdin") } else { input };
            if get_file_identity(path).as_ref() == Some(&output) {
                return Err(Failure::usage(format_args!("the output would replace the input `{}`", input.display())));
            }
        }
        Ok(())
    }

    pub fn failure(&self, error: &io::Error) -> Failure {
        match self.file() {
            Some(path) => Failure::unwritable(path, error),
            None => Failure::new(format_args!("cannot write to standard output: {error}")),
        }
    }

    /// The path, unless the output is standard output.
    pub fn file(&self) -> Option<&Path> {
        self.path.as_deref().filter(|path| path.as_os_str() != "-")
    }
}

/// Returns a value that is equal for all paths to one file: its device and inode numbers.
#[cfg(unix)]
fn get_file_identity(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

#[cfg(not(unix))]
fn get_file_identity(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok()
}

fn buffered(sink: impl Write, produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, sink);
    produce(&mut out)?;
    out.flush()
}

/// A file that is made in a directory of its own beside its destination, and then renamed over it.
struct Staged {
    directory: TemporaryDirectory,
    destination: PathBuf,
}

impl Staged {
    /// Returns `None` for what must be written where it is: a device, a pipe, or a name for an open file descriptor.
    fn beside(temporaries: &Temporaries, path: &Path) -> io::Result<Option<Staged>> {
        let Some(destination) = follow_links(path)? else { return Ok(None) };
        if fs::metadata(&destination).is_ok_and(|found| !found.is_file()) {
            return Ok(None);
        }
        // The user never chose the temporary name, so it stays out of the error.
        let directory =
            temporaries.create_directory_in(get_parent_directory(&destination)).map_err(|error| error.kind())?;
        Ok(Some(Staged { directory, destination }))
    }

    fn path(&self) -> PathBuf {
        self.directory.path().join(self.destination.file_name().unwrap_or("out".as_ref()))
    }

    /// Replaces the destination, keeping the permissions that it had.
    fn commit(self) -> io::Result<()> {
        if let Ok(old) = fs::metadata(&self.destination) {
            fs::set_permissions(self.path(), old.permissions())?;
        }
        self.commit_as_made()
    }

    fn commit_as_made(self) -> io::Result<()> {
        fs::rename(self.path(), &self.destination)
    }
}

fn get_parent_directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Where the symbolic links at `path` lead, whether or not a file is there yet. Returns `None` if they lead to a file
/// descriptor, as `/dev/stdout` does: replacing the file behind it would cut off whoever holds it open.
fn follow_links(path: &Path) -> io::Result<Option<PathBuf>> {
    const MOST_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let directory = get_parent_directory(&path).canonicalize()?;
        if directory.starts_with("/proc") || directory.starts_with("/dev/fd") {
            return Ok(None);
        }
        let Ok(target) = fs::read_link(&path) else { return Ok(Some(path)) };
        path = directory.join(target);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}
