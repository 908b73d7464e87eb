//! What a case's comments ask of it. `corpus/README.md` lists them.

use std::path::{Path, PathBuf};

/// A larger product of the arguments takes too long with a collection at every allocation.
const MAX_STRESSED_SIZE: i64 = 1000;

#[derive(Clone)]
pub struct Case {
    pub path: String,
    pub text: String,
}

impl Case {
    /// Every `.rcir` file under a directory, in order.
    pub fn all_under(directory: &Path) -> Vec<Case> {
        let mut paths: Vec<PathBuf> = directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        let mut cases = Vec::new();
        for path in paths {
            if path.is_dir() {
                cases.extend(Case::all_under(&path));
            } else if path.extension().is_some_and(|extension| extension == "rcir") {
                let text = String::from_utf8_lossy(&std::fs::read(&path).unwrap()).into_owned();
                cases.push(Case { path: path.to_str().unwrap().to_owned(), text });
            }
        }
        cases
    }

    /// What follows `// key:` on each line that begins so.
    pub fn get_directive_values(&self, key: &str) -> impl Iterator<Item = &str> {
        let values =
            self.text.lines().filter_map(move |line| line.strip_prefix("// ")?.strip_prefix(key)?.strip_prefix(':'));
        values.map(|value| value.strip_prefix(' ').unwrap_or(value))
    }

    pub fn is_marked(&self, mark: &str) -> bool {
        self.text.lines().any(|line| line.strip_prefix("// ") == Some(mark))
    }

    pub fn args(&self) -> Vec<&str> {
        self.get_directive_values("args").flat_map(str::split_whitespace).collect()
    }

    /// Whether its arguments are small enough for a run with a collection at every allocation.
    pub fn has_small_heap(&self) -> bool {
        self.args().iter().map(|arg| arg.parse::<i64>().unwrap()).fold(1, i64::saturating_mul) <= MAX_STRESSED_SIZE
    }

    pub fn status(&self) -> i32 {
        self.get_directive_values("status").next().map_or(0, |status| status.parse().unwrap())
    }

    pub fn output(&self) -> String {
        self.get_directive_values("out").flat_map(|line| [line, "\n"]).collect()
    }

    /// Whether it says what its program does.
    pub fn states_behaviour(&self) -> bool {
        ["out", "status", "at most"].iter().any(|key| self.get_directive_values(key).next().is_some())
    }

    pub fn limits(&self) -> Vec<(&str, u64)> {
        let limits = self
            .get_directive_values("at most")
            .flat_map(str::split_whitespace)
            .map(|limit| limit.split_once('=').unwrap());
        limits.map(|(counter, most)| (counter, most.parse().unwrap())).collect()
    }

    /// The number of the line that ends in `// error`.
    pub fn guilty_line(&self) -> usize {
        1 + self.text.lines().position(|line| line.ends_with("// error")).expect("a line is marked `// error`")
    }

    pub fn has_main(&self) -> bool {
        self.text.contains("fn @main(")
    }

    pub fn calls_c(&self) -> bool {
        self.text.lines().any(|line| line.starts_with("extern "))
    }

    pub fn needs_probe(&self) -> bool {
        self.text.contains("foreign Probe")
    }
}
