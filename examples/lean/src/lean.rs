//! The installed Lean: its version, and running its commands.

use rcopt::cli::Failure;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The release whose LCNF and externs this back end knows. Its patch releases are supported too.
const SUPPORTED_RELEASE: &str = "4.33";
const LIBRARY_DIRECTORY: &str = "lib/lean";

pub struct Lean {
    /// The directory that has `bin`, `lib` and `src`.
    pub prefix: PathBuf,
    /// Identifies the installation: its prefix, its version and the modification time of its library.
    pub description: String,
}

/// Runs `command`, and returns its standard output. Its standard error is this process's.
pub fn capture_output(command: &mut Command) -> Result<String, Failure> {
    let program = Path::new(command.get_program()).display().to_string();
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let output = output.map_err(|error| Failure::new(format_args!("cannot run `{program}`: {error}")))?;
    let text = String::from_utf8_lossy(&output.stdout).trim_end().to_owned();
    if output.status.success() {
        return Ok(text);
    }
    // Lean writes its diagnostics to standard output.
    Err(Failure::rendered(format!("{text}\nerror: `{program}` failed ({})", output.status).trim_start().to_owned()))
}

impl Lean {
    /// Finds the Lean that `lean` runs in `directory`, where elan may choose by a `lean-toolchain` file.
    pub fn find(directory: &Path) -> Result<Lean, Failure> {
        let prefix = PathBuf::from(capture_output(Command::new("lean").arg("--print-prefix").current_dir(directory))?);
        let header_path = prefix.join("include/lean/version.h");
        let header =
            fs::read_to_string(&header_path).map_err(|error| Failure::unreadable(header_path.display(), &error))?;
        let version = header.lines().find_map(|line| line.strip_prefix("#define LEAN_VERSION_STRING "));
        let version = version.map_or("of unknown version", |literal| literal.trim_matches('"'));
        if !version.strip_prefix(SUPPORTED_RELEASE).is_some_and(|rest| rest.starts_with('.')) {
            return Err(Failure::new(format_args!("Lean {version} is not supported; use Lean {SUPPORTED_RELEASE}")));
        }
        let modification_time = fs::metadata(prefix.join(LIBRARY_DIRECTORY).join("Init.olean"))
            .and_then(|metadata| metadata.modified())
            .ok();
        Ok(Lean { description: format!("{} {version} {modification_time:?}", prefix.display()), prefix })
    }

    /// Returns a command that runs `tool`: `lean` or `lake`.
    pub fn create_command(&self, tool: impl AsRef<OsStr>) -> Command {
        Command::new(self.prefix.join("bin").join(tool.as_ref()))
    }

    pub fn get_library_directory(&self) -> PathBuf {
        self.prefix.join(LIBRARY_DIRECTORY)
    }

    pub fn get_source_directory(&self) -> PathBuf {
        self.prefix.join("src/lean")
    }
}
