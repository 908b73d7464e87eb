//! Which functions to explain.

use crate::ir::{Body, Decls, FuncId, Linkage, Module, Pos, show_name};
use crate::text::did_you_mean;
use std::ops::Range;

/// Some of the user's functions, with the specializations that the optimizer derived from them. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    funcs: Vec<FuncId>,
    /// Where each was written, as offsets.
    texts: Vec<Range<u32>>,
}

impl Selection {
    /// The functions with these names, each with or without its `@`; or all, if there are no names. An unknown name
    /// is an error.
    pub fn named(decls: &Decls, names: &[impl AsRef<str>]) -> Result<Selection, String> {
        let funcs = names.iter().map(|name| find(decls, name.as_ref())).collect::<Result<Vec<_>, _>>()?;
        let text = |&func: &FuncId| {
            let start = decls.funcs[func].pos.offset;
            let later = decls.funcs.values().map(|func| func.pos.offset).filter(|&offset| offset > start);
            if decls.sources.file_at(start).is_none() { 0..0 } else { start..later.min().unwrap_or(u32::MAX) }
        };
        Ok(Selection { texts: funcs.iter().map(text).collect(), funcs })
    }

    pub(super) fn is_everything(&self) -> bool {
        self.funcs.is_empty()
    }

    /// Returns whether `func` is selected, or is a specialization of one that is.
    pub fn contains(&self, decls: &Decls, func: FuncId) -> bool {
        self.is_everything() || self.funcs.contains(&func) || self.funcs.contains(&decls.get_source_function(func))
    }

    /// Returns each function that is selected, or that holds inlined code of one that is.
    pub(super) fn iter_functions<'m>(&self, module: &'m Module) -> impl Iterator<Item = (FuncId, &'m Body)> {
        module.defined().filter(|&(func, body)| {
            self.contains(&module.decls, func) || body.all_insts().any(|inst| self.covers(inst.pos))
        })
    }

    /// Returns whether `pos` is in the text of a function that was named, wherever that has been inlined.
    pub fn covers(&self, pos: Pos) -> bool {
        self.texts.iter().any(|text| text.contains(&pos.offset))
    }
}

fn find(decls: &Decls, given: &str) -> Result<FuncId, String> {
    let bare = given.strip_prefix('@').unwrap_or(given);
    let written = || decls.funcs.iter().filter(|(_, func)| !matches!(func.linkage, Linkage::Extern(_)));
    let is_match = |name: &str| name == given || name == bare || show_name('@', name).to_string() == given;
    written().find(|(_, func)| is_match(&func.name)).map(|(id, _)| id).ok_or_else(|| {
        let guess = did_you_mean(bare, written().map(|(_, func)| &*func.name), |name| show_name('@', name).to_string());
        let guess = guess.map(|guess| format!("; {guess}")).unwrap_or_default();
        format!("the module defines no function `{}`{guess}", show_name('@', bare))
    })
}
