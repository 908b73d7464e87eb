//! The options for clang, which `build` and `emit --units` share, and the arguments that they give each step.

use super::input::is_for_clang;
use super::{Failure, Input, clang};
use crate::llvm::{self, Target};
use clap::{Args, ValueHint};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The options of clang that may change the code of a unit, but that read and write no other file. A trailing `*`
/// matches any suffix.
const CODEGEN_OPTIONS: &str = "-O* -g -g0 -g1 -g2 -g3 -gdwarf* -ggdb* -gline-tables-only -m* -W* -w -pthread \
    -fsanitize=* -fno-* -fPIC -fpic -fPIE -fpie -ffunction-sections -fdata-sections -fomit-frame-pointer --sysroot=*";
/// The options that apply only to the link or to C files.
const LINK_OPTIONS: &str =
    "-l* -L* -I* -D* -U* -std=* -Wl,* -fuse-ld=* -shared -static -static-pie -rdynamic -pie -no-pie -s";
/// Those of them whose value is the next argument.
const LINK_OPTIONS_WITH_VALUE: &str = "-l -L -I -D -U -Xlinker";
/// The options that match [`CODEGEN_OPTIONS`] but pass arbitrary arguments on.
const FORWARDING_OPTIONS: &str = "-mllvm* -Wa,* -Wp,*";

#[derive(Args)]
#[command(next_help_heading = "Clang")]
pub struct Toolchain {
    /// Link a library
    #[arg(short = 'l', value_name = "LIB")]
    libraries: Vec<OsString>,
    /// Look for libraries in this directory too
    #[arg(short = 'L', value_name = "DIR", value_hint = ValueHint::DirPath)]
    library_directories: Vec<PathBuf>,
    /// Look for the C files' headers in this directory too
    #[arg(short = 'I', value_name = "DIR", value_hint = ValueHint::DirPath)]
    header_directories: Vec<PathBuf>,
    /// The clang to run [default: $RCOPT_CLANG, or else the newest on PATH]
    #[arg(long, value_name = "PROGRAM", value_hint = ValueHint::CommandName)]
    pub clang: Option<PathBuf>,
    /// Further arguments for clang
    #[arg(last = true, value_name = "CLANG_ARG")]
    pub extra: Vec<OsString>,
    /// The command's files that are not `.rcir`.
    #[arg(skip)]
    pub linked_files: Vec<PathBuf>,
}

fn matches_option(patterns: &str, argument: &str) -> bool {
    let mut patterns = patterns.split(' ');
    patterns.any(|pattern| pattern.strip_suffix('*').map_or(argument == pattern, |prefix| argument.starts_with(prefix)))
}

/// Returns the flags that every clang command for a module with `options` begins with.
pub fn list_common_flags(options: &llvm::Options) -> Vec<OsString> {
    let mut flags: Vec<OsString> = llvm::clang_flags(options).into_iter().map(Into::into).collect();
    flags.push("-Wno-unused-command-line-argument".into());
    flags
}

impl Toolchain {
    /// Moves the files that are for clang from `input` to `linked_files`.
    pub fn take_linked_files(&mut self, input: &mut Input) -> Result<(), Failure> {
        self.linked_files = input.files.extract_if(.., |file| is_for_clang(file)).collect();
        if input.files.is_empty() {
            return Err(Failure::usage(if input.compiler.is_some() {
                "no source file was given"
            } else {
                "no .rcir file was given"
            }));
        }
        Ok(())
    }

    pub fn check_linked_files(&self) -> Result<(), Failure> {
        for file in &self.linked_files {
            std::fs::File::open(file).map_err(|error| Failure::unreadable(file.display(), &error))?;
        }
        Ok(())
    }

    /// Returns whether the link has an input, besides the module, that may define `main`.
    pub fn has_link_inputs(&self) -> bool {
        !(self.linked_files.is_empty() && self.libraries.is_empty() && self.extra.is_empty())
    }

    /// Returns the paths of the files that these options may make clang read.
    pub fn list_inputs(&self) -> Vec<PathBuf> {
        let mut inputs: Vec<PathBuf> = self.clang.iter().cloned().collect();
        for (index, argument) in self.extra.iter().enumerate() {
            // In `-Xlinker -soname -Xlinker libx.so`, the last argument is the name of the output.
            let is_linker_option = index > 0 && self.extra[index - 1] == "-Xlinker";
            if !is_linker_option && is_for_clang(argument.as_ref()) {
                inputs.push(argument.into());
            }
        }
        for directory in &self.library_directories {
            for library in &self.libraries {
                let paths = ["a", "so"].map(|extension| format!("lib{}.{extension}", library.display()));
                inputs.extend(paths.map(|name| directory.join(name)));
            }
        }
        inputs
    }

    /// Makes the paths of the files and directories absolute, for commands that run in another directory.
    pub fn make_paths_absolute(&mut self) -> std::io::Result<()> {
        for path in [&mut self.linked_files, &mut self.library_directories, &mut self.header_directories] {
            *path = path.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
        }
        Ok(())
    }

    /// Changes the target of `options` from `wasip1` to its older name `wasi` if `clang` finds no C library for it. An
    /// older C library is installed only under that name.
    pub fn adapt_target(&self, clang: &Path, options: &mut llvm::Options) {
        if options.target.triple().ends_with("-wasip1") && !clang::has_libc(clang, options.target, &self.extra) {
            options.target = Target::Wasm32;
        }
    }

    /// Returns the flags that compile one unit, or else the first extra argument that is not known to be safe to give
    /// to each unit, such as `-S`, `-flto` or `-fprofile-use=FILE`.
    pub fn list_unit_flags(&self, options: &llvm::Options) -> Result<Vec<OsString>, &OsString> {
        let mut flags = list_common_flags(options);
        let mut arguments = self.extra.iter();
        while let Some(argument) = arguments.next() {
            let text = argument.to_string_lossy();
            let is_file = !text.starts_with(['-', '@']) && is_for_clang(argument.as_ref());
            if matches_option(LINK_OPTIONS_WITH_VALUE, &text) {
                arguments.next();
            } else if !is_file && !matches_option(LINK_OPTIONS, &text) {
                if !matches_option(CODEGEN_OPTIONS, &text) || matches_option(FORWARDING_OPTIONS, &text) {
                    return Err(argument);
                }
                flags.push(argument.clone());
            }
        }
        Ok(flags)
    }

    /// Returns the arguments that follow the module's own inputs in a command that compiles or links it.
    pub fn list_user_arguments(&self) -> Vec<OsString> {
        // With `./` before it, no name reads as an option or as `@response-file`.
        let mut arguments: Vec<OsString> =
            self.linked_files.iter().map(|file| Path::new(".").join(file).into()).collect();
        let join = |flag: &str, value: &std::ffi::OsStr| [flag.as_ref(), value].into_iter().collect::<OsString>();
        arguments.extend(self.header_directories.iter().map(|directory| join("-I", directory.as_ref())));
        arguments.extend(self.library_directories.iter().map(|directory| join("-L", directory.as_ref())));
        arguments.extend(self.libraries.iter().map(|library| join("-l", library)));
        arguments.extend(self.extra.iter().cloned());
        arguments
    }

    /// Returns the arguments that follow the module's own inputs in a command that links a program.
    pub fn list_link_arguments(&self, options: &llvm::Options) -> Vec<OsString> {
        let mut arguments = self.list_user_arguments();
        arguments.extend(llvm::link_flags(options).into_iter().map(Into::into));
        arguments
    }

    /// Returns the arguments that follow the units' object files in a command that merges them into one.
    pub fn list_merge_arguments(&self, options: &llvm::Options) -> Vec<OsString> {
        // Clang does not forward `-r` to WebAssembly's linker.
        let relocatable = if options.target.triple().starts_with("wasm") { "-Wl,--relocatable" } else { "-r" };
        let mut arguments = vec![relocatable.into(), "-nostdlib".into()];
        let linkers = self.extra.iter().filter(|argument| argument.as_encoded_bytes().starts_with(b"-fuse-ld="));
        arguments.extend(linkers.cloned());
        arguments
    }
}
