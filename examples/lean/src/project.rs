//! The user's program: one file, or the executable of a Lake project.

use crate::lean::{Lean, capture_output};
use crate::runtime::MODULE_ROOT;
use rcopt::cli::Failure;
use std::path::{Path, PathBuf};

const LAKE_FILES: [&str; 2] = ["lakefile.lean", "lakefile.toml"];
/// The name under which a single file is imported. No library has it.
const FILE_MODULE: &str = "RcoptLeanProgram";

/// A program whose modules have been compiled to `.olean` files.
pub struct CompiledProgram {
    /// The module that has `main`.
    pub root_module: String,
    pub search_path: Vec<PathBuf>,
    source_path: Vec<PathBuf>,
    root_file: Option<PathBuf>,
}

fn has_lake_file(directory: &Path) -> bool {
    LAKE_FILES.iter().any(|name| directory.join(name).is_file())
}

/// Returns the directory that `path` is, or is in.
pub fn get_directory(path: &Path) -> Result<PathBuf, Failure> {
    let absolute = path.canonicalize().map_err(|error| Failure::unreadable(path.display(), &error))?;
    Ok(if absolute.is_dir() { absolute } else { absolute.with_file_name("") })
}

impl CompiledProgram {
    /// Compiles `path`: a file, or the directory of a project with the executable `executable`.
    pub fn compile(
        lean: &Lean,
        path: &Path,
        executable: Option<&str>,
        scratch_directory: &Path,
    ) -> Result<CompiledProgram, Failure> {
        let directory = get_directory(path)?;
        match (path.is_dir(), executable) {
            (true, _) if has_lake_file(&directory) => {
                Self::compile_executable(lean, &directory, executable, scratch_directory)
            }
            (true, _) => Err(Failure::new(format_args!("`{}` has no {}", path.display(), LAKE_FILES.join(" or ")))),
            (false, Some(_)) => Err(Failure::usage("--exe needs the directory of a Lake project, not a file")),
            (false, None) => Self::compile_file(lean, path, &directory, scratch_directory),
        }
    }

    /// A file in a Lake project may import that project's modules, and any other those of `LEAN_PATH`.
    fn compile_file(
        lean: &Lean,
        file: &Path,
        directory: &Path,
        scratch_directory: &Path,
    ) -> Result<CompiledProgram, Failure> {
        let output = scratch_directory.join(FILE_MODULE).with_extension("olean");
        let project = directory.ancestors().find(|directory| has_lake_file(directory));
        let mut command = lean.create_command(if project.is_some() { "lake" } else { "lean" });
        if let Some(project) = project {
            let absolute = file.canonicalize().map_err(|error| Failure::unreadable(file.display(), &error))?;
            command.current_dir(project).arg("lean").arg(absolute).arg("--");
        }
        command.arg("--root").arg(directory).arg("-o").arg(output);
        if project.is_none() {
            command.arg("--").arg(file);
        }
        print_warnings(&capture_output(&mut command)?);
        let mut program = CompiledProgram::new(lean, project, FILE_MODULE.to_owned())?;
        program.search_path.insert(0, scratch_directory.to_owned());
        program.root_file = Some(file.to_owned());
        Ok(program)
    }

    fn compile_executable(
        lean: &Lean,
        project: &Path,
        name: Option<&str>,
        scratch_directory: &Path,
    ) -> Result<CompiledProgram, Failure> {
        // Lake has no query for an executable's root, but it writes any configuration as TOML.
        let mut path = project.join("lakefile.toml");
        if project.join("lakefile.lean").is_file() {
            path = scratch_directory.join("lakefile.toml");
            capture_output(
                lean.create_command("lake").current_dir(project).args(["translate-config", "toml"]).arg(&path),
            )?;
        }
        let text = std::fs::read_to_string(&path).map_err(|error| Failure::unreadable(path.display(), &error))?;
        let configuration =
            text.parse().map_err(|error| Failure::new(format_args!("in `{}`: {error}", path.display())))?;
        let root_module = find_root_module(&configuration, name)?;
        let mut command = lean.create_command("lake");
        print_warnings(&capture_output(command.current_dir(project).args([
            "--quiet",
            "build",
            &format!("+{root_module}:leanArts"),
        ]))?);
        CompiledProgram::new(lean, Some(project), root_module)
    }

    fn new(lean: &Lean, project: Option<&Path>, root_module: String) -> Result<CompiledProgram, Failure> {
        let listing =
            project.map(|it| capture_output(lean.create_command("lake").current_dir(it).arg("env"))).transpose()?;
        let get_paths = |name: &str, last: PathBuf| -> Vec<PathBuf> {
            let value = match &listing {
                Some(listing) => {
                    listing.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.into()))
                }
                None => std::env::var_os(name),
            };
            let resolve = |path| project.unwrap_or(Path::new(".")).join::<PathBuf>(path);
            value.iter().flat_map(std::env::split_paths).map(resolve).chain([last]).collect()
        };
        let search_path = get_paths("LEAN_PATH", lean.get_library_directory());
        let source_path = get_paths("LEAN_SRC_PATH", lean.get_source_directory());
        Ok(CompiledProgram { root_module, search_path, source_path, root_file: None })
    }

    /// Returns the path of the source of `module`, given the components of its name.
    pub fn locate_source(&self, module: &[String]) -> String {
        let relative = format!("{}.lean", module.join("/"));
        let path = match (module, &self.root_file) {
            ([only], Some(file)) if only == FILE_MODULE => Some(file.clone()),
            ([root, name], _) if root == MODULE_ROOT => Some(format!("runtime/{name}.lean").into()),
            _ => self.source_path.iter().map(|directory| directory.join(&relative)).find(|path| path.is_file()),
        };
        path.map_or(relative, |path| path.display().to_string())
    }
}

fn print_warnings(text: &str) {
    if !text.is_empty() {
        eprintln!("{text}");
    }
}

/// Returns the root module of the executable `name` of a Lake `configuration`, or of its only or default one.
fn find_root_module(configuration: &toml::Table, name: Option<&str>) -> Result<String, Failure> {
    let list = |key| configuration.get(key).and_then(toml::Value::as_array).map_or(&[][..], Vec::as_slice);
    let get_name =
        |executable: &'_ toml::Value| executable.get("name").and_then(toml::Value::as_str).map(str::to_owned);
    let executables = list("lean_exe");
    let is_chosen = |executable: &&toml::Value| match name {
        Some(name) => get_name(executable).is_some_and(|it| it.trim_matches(['«', '»']) == name),
        None => executables.len() == 1 || executable.get("name").is_some_and(|it| list("defaultTargets").contains(it)),
    };
    if let [executable] = executables.iter().filter(is_chosen).collect::<Vec<_>>()[..]
        && let Some(root) = executable.get("root").or(executable.get("name")).and_then(toml::Value::as_str)
    {
        return Ok(root.to_owned());
    }
    let names: Vec<String> = executables.iter().filter_map(get_name).collect();
    Err(match (&names[..], name) {
        ([], _) => Failure::new("the project has no executable"),
        (_, Some(name)) => {
            Failure::usage(format_args!("the project has no executable `{name}`; it has {}", names.join(", ")))
        }
        (_, None) => Failure::usage(format_args!("choose an executable with --exe: {}", names.join(", "))),
    })
}
