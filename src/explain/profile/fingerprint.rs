//! The hashes by which a saved profile identifies its program. Neither depends on the names of the files.

use crate::ir::{Body, Module};
use crate::layout::compute_stable_hash;
use siphasher::sip::SipHasher13;
use std::fmt;
use std::hash::{Hash, Hasher};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    /// The hash of the text of the `.rcir` files, in any order. If the builder made any function, the text does
    /// not identify the program, and this equals `code`.
    pub source: u64,
    /// The hash of the optimized code, without its source positions. It identifies the indices of the instructions.
    pub code: u64,
}

impl Fingerprint {
    pub fn new(module: &Module) -> Fingerprint {
        let mut hasher = SipHasher13::new();
        for (func, body) in module.defined() {
            (func, &module.decls.funcs[func].name).hash(&mut hasher);
            hash_body(body, &mut hasher);
        }
        let code = hasher.finish();
        let sources = &module.decls.sources;
        let mut source_functions = module.decls.funcs.values().filter(|func| func.derived_from.is_none());
        if source_functions.any(|func| sources.file_at(func.pos.offset).is_none()) {
            return Fingerprint { source: code, code };
        }
        let file_hashes = sources.files().iter().map(|file| compute_stable_hash(&[&file.text]));
        Fingerprint { source: file_hashes.fold(0, u64::wrapping_add), code }
    }

    /// Parses the line that a fingerprint displays as.
    pub fn parse(line: &str) -> Option<Fingerprint> {
        let (source, rest) = line.strip_prefix("# program ")?.split_once(", code ")?;
        let parse_hash = |digits| u64::from_str_radix(digits, 16).ok();
        Some(Fingerprint { source: parse_hash(source)?, code: parse_hash(rest.split_once(';')?.0)? })
    }
}

fn hash_body(body: &Body, hasher: &mut SipHasher13) {
    for block in body.blocks.values() {
        for inst in block.all_insts() {
            inst.op.hash(hasher);
        }
        for operand in block.operands() {
            match body.constant(operand) {
                Some(constant) => constant.hash(hasher),
                None => operand.hash(hasher),
            }
        }
        for edge in &block.edges {
            (edge.to, edge.case).hash(hasher);
        }
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "# program {:016x}, code {:016x}; counts by instruction, for `--profile SAVED`:",
            self.source, self.code
        )
    }
}
