//! Embeds the files of `runtime/` in the executable.

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=runtime");
    let mut names = Vec::new();
    for entry in fs::read_dir("runtime")? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.sort();
    let mut list = String::from("&[\n");
    for name in names {
        writeln!(list, r#"({name:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/runtime/", {name:?}))),"#)?;
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("runtime_files.rs"), list + "]")?)
}
