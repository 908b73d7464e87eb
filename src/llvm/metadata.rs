//! The numbered metadata: type-based alias analysis (TBAA), and debug information.
//!
//! Ids are computed from entity indices, so that functions can be lowered independently. `runtime/prelude.ll` defines
//! the first few.

use super::function_writer::escape_bytes;
use super::plan::Plan;
use crate::ir::{Body, Decls, FuncId, Module, Pos, RemarkKind};
use crate::layout::AliasClass;
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use std::fmt::{self, Display, Write};

const TBAA_ROOT_ID: usize = 10;
/// The alias class of an allocation's first word, which holds the free-list link once it is freed.
const FIRST_WORD_CLASS_ID: usize = 11;
const UNIT_ID: usize = 30;
const FIRST_UNRESERVED_ID: usize = 32;
/// The maximum number of frames that are described for one instruction.
const MAX_INLINED_FRAMES: usize = 8;

/// Returns the id of the TBAA access tag for `alias`. The id of its type node is one less.
pub fn get_alias_tag(decls: &Decls, alias: AliasClass) -> usize {
    match alias {
        AliasClass::Count => 14,
        AliasClass::Immutable => 16,
        AliasClass::Weak => 18,
        AliasClass::Place(place) => FIRST_UNRESERVED_ID + 2 * place.index() + 1,
        AliasClass::Elements(array) => FIRST_UNRESERVED_ID + 2 * (decls.places.len() + array.index()) + 1,
    }
}

fn get_subprogram_id(decls: &Decls, func: FuncId) -> usize {
    FIRST_UNRESERVED_ID + 2 * (decls.places.len() + decls.types.count()) + func.index()
}

fn format_file(name: &str) -> impl Display {
    fmt::from_fn(move |f| write!(f, "!DIFile(filename: \"{}\", directory: \"\")", escape_bytes(name.as_bytes())))
}

/// Returns the `!dbg` attachment for the definition of `func`, which is empty without debug information.
pub fn format_debug_scope(plan: &Plan, func: FuncId) -> String {
    if plan.options.debug_info { format!(" !dbg !{}", get_subprogram_id(plan.decls, func)) } else { String::new() }
}

/// Returns the offset in the module's text at which each source function starts, in ascending order.
pub fn collect_function_starts(decls: &Decls) -> Vec<(u32, FuncId)> {
    let source_funcs = decls.funcs.iter().filter(|(_, func)| func.derived_from.is_none() && func.pos.offset > 0);
    let mut starts: Vec<(u32, FuncId)> = source_funcs.map(|(id, func)| (func.pos.offset, id)).collect();
    starts.sort_unstable();
    starts
}

/// Computes the debug locations of one function's instructions. An instruction whose position is in the text of another
/// function was inlined.
pub struct Locator<'a> {
    plan: &'a Plan<'a>,
    func: FuncId,
    /// The call site of each inlined function, or `None` if the remarks record several.
    call_sites: FxHashMap<FuncId, Option<Pos>>,
}

impl<'a> Locator<'a> {
    /// Returns `None` unless the options request debug information.
    pub fn new(plan: &'a Plan<'a>, func: FuncId, body: &Body) -> Option<Locator<'a>> {
        if !plan.options.debug_info {
            return None;
        }
        let mut call_sites = FxHashMap::default();
        for remark in &body.remarks {
            if let RemarkKind::Inlined(callee) = remark.kind {
                let call_site = call_sites.entry(plan.decls.get_source_function(callee)).or_insert(Some(remark.pos));
                if *call_site != Some(remark.pos) {
                    *call_site = None;
                }
            }
        }
        Some(Locator { plan, func, call_sites })
    }

    /// Returns the `!dbg` attachment for an instruction at `pos`.
    pub fn format_location_suffix(&self, pos: Pos) -> String {
        format!(", !dbg {}", self.format_location(pos, MAX_INLINED_FRAMES))
    }

    /// Returns the `DILocation` of `pos`, with source lines for at most `max_frames` frames.
    fn format_location(&self, pos: Pos, max_frames: usize) -> String {
        let decls = self.plan.decls;
        let location = match decls.sources.locate(pos) {
            Some(location) if max_frames > 0 => location,
            _ => return format!("!DILocation(line: 0, scope: !{})", get_subprogram_id(decls, self.func)),
        };
        let inlined_func = self.find_inlined_function(pos);
        let inlined_at = inlined_func.map_or(String::new(), |func| {
            let call_site = self.call_sites.get(&func).copied().flatten().unwrap_or_default();
            format!(", inlinedAt: {}", self.format_location(call_site, max_frames - 1))
        });
        let func = inlined_func.unwrap_or(self.func);
        let scope_id = get_subprogram_id(decls, func);
        let scope = match decls.sources.locate(decls.funcs[func].pos) {
            Some(start) if start.file == location.file => format!("!{scope_id}"),
            _ => format!(
                "!DILexicalBlockFile(scope: !{scope_id}, file: {}, discriminator: 0)",
                format_file(location.file)
            ),
        };
        let column = u16::try_from(location.column).unwrap_or(0);
        format!("!DILocation(line: {}, column: {column}, scope: {scope}{inlined_at})", location.line)
    }

    /// Returns the function whose source text contains `pos`, unless it is the source of the function being lowered.
    fn find_inlined_function(&self, pos: Pos) -> Option<FuncId> {
        let starts = &self.plan.function_starts;
        let &(_, func) = starts[..starts.partition_point(|&(offset, _)| offset <= pos.offset)].last()?;
        (func != self.plan.decls.get_source_function(self.func)).then_some(func)
    }
}

/// Appends to `text` the TBAA nodes of every place and array type, and any debug information.
pub fn define_metadata(plan: &Plan, module: &Module, text: &mut String) {
    let decls = plan.decls;
    let mut define_alias_class = |alias: AliasClass, parent: usize| {
        let tag = get_alias_tag(decls, alias);
        let class = tag - 1;
        _ = writeln!(text, "!{class} = !{{!\"{class}\", !{parent}, i64 0}}\n!{tag} = !{{!{class}, !{class}, i64 0}}");
    };
    for place in decls.places.keys() {
        let member = plan.layout.fields.get(&place);
        let is_in_first_word = member.is_some_and(|member| member.offsets.iter().any(|&offset| offset < 8));
        define_alias_class(AliasClass::Place(place), if is_in_first_word { FIRST_WORD_CLASS_ID } else { TBAA_ROOT_ID });
    }
    for (ty, _) in decls.types.iter() {
        if decls.types.element(ty).is_some() {
            define_alias_class(AliasClass::Elements(ty), TBAA_ROOT_ID);
        }
    }
    if plan.options.debug_info {
        define_debug_info(module, text);
    }
}

fn define_debug_info(module: &Module, text: &mut String) {
    let decls = &module.decls;
    let first_file = decls.sources.files().first().map_or("module", |first| &first.name);
    _ = writeln!(
        text,
        "!llvm.dbg.cu = !{{!{UNIT_ID}}}\n\
         !llvm.module.flags = !{{!{flag}}}\n\
         !{UNIT_ID} = distinct !DICompileUnit(language: DW_LANG_C99, file: {}, producer: \"rcopt\", isOptimized: true, \
         emissionKind: FullDebug)\n\
         !{flag} = !{{i32 2, !\"Debug Info Version\", i32 3}}",
        format_file(first_file),
        flag = UNIT_ID + 1
    );
    // A removed function may have been inlined into others.
    for (id, func) in &decls.funcs {
        let location = decls.sources.locate(func.pos);
        let name = &decls.funcs[decls.get_source_function(id)].name;
        let (file, line) =
            location.map_or((format_file(first_file), 0), |location| (format_file(location.file), location.line));
        _ = writeln!(
            text,
            "!{} = distinct !DISubprogram(name: \"{}\", file: {file}, line: {line}, scopeLine: {line}, unit: !{UNIT_ID}, \
             type: !DISubroutineType(types: !{{}}), spFlags: DISPFlagDefinition | DISPFlagOptimized)",
            get_subprogram_id(decls, id),
            escape_bytes(name.as_bytes())
        );
    }
}
