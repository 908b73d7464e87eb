//! The target-independent constants that the runtime's templates name with `$`.
//!
//! For a structure `s` with a field `f`:
//!
//! | name | expands to |
//! | --- | --- |
//! | `$s.f` | the byte offset of `f`; templates omit that of the first field |
//! | `$s.f.index` | the index of `f` |
//! | `$s.size`, `$s.words` | the size of `s` in bytes, and in 64-bit words |
//! | `$s.type` | the LLVM type of `s` |

use FieldType::{Bytes, I32, I64, Ptr};
use std::fmt::{self, Display, Write};

#[derive(Clone, Copy)]
enum FieldType {
    I32,
    I64,
    /// Offsets reserve 8 bytes for a pointer on every target. A template that runs on a 32-bit target therefore
    /// addresses a structure either by offsets or by its LLVM type, never by both.
    Ptr,
    Bytes(i64),
}

impl FieldType {
    const fn size(self) -> i64 {
        match self {
            I32 => 4,
            I64 | Ptr => 8,
            Bytes(size) => size,
        }
    }

    const fn alignment(self) -> i64 {
        if let Bytes(_) = self { 1 } else { self.size() }
    }
}

impl Display for FieldType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            I32 => f.write_str("i32"),
            I64 => f.write_str("i64"),
            Ptr => f.write_str("ptr"),
            Bytes(size) => write!(f, "[{size} x i8]"),
        }
    }
}

/// The fields of a structure, which is laid out as in C and padded to whole 64-bit words.
type Fields = &'static [(&'static str, FieldType)];

const fn align_up(offset: i64, alignment: i64) -> i64 {
    (offset + alignment - 1) / alignment * alignment
}

/// Returns the offset of the field at `field_index`, or the size of the structure if that is `fields.len()`.
const fn compute_offset(fields: Fields, field_index: usize) -> i64 {
    let alignment = if field_index < fields.len() { fields[field_index].1.alignment() } else { WORD_SIZE };
    let (mut end, mut index) = (0, 0);
    while index < field_index {
        let field_type = fields[index].1;
        end = align_up(end, field_type.alignment()) + field_type.size();
        index += 1;
    }
    align_up(end, alignment)
}

const fn compute_size(fields: Fields) -> i64 {
    compute_offset(fields, fields.len())
}

const KIB: i64 = 1 << 10;
const MIB: i64 = 1 << 20;
const WORD_SIZE: i64 = 8;
const PAGE_SIZE: i64 = 32 * KIB;
const HUGE_PAGE_SIZE: i64 = 2 * MIB;
const MAX_CELL_SIZE: i64 = 1024;

/// The elements follow this header. `capacity` holds the low 32 bits of the capacity.
const ARRAY_HEADER: Fields = &[("ref_count", I32), ("capacity", I32), ("length", I64)];

/// What precedes a large sliding array: its distance from the start of its allocation, and the size of that.
const SLIDE_PREFIX: Fields = &[("offset", I64), ("bytes", I64)];

/// The heap allocation of an integer that does not fit in a tagged pointer.
const LARGE_INTEGER: Fields = &[("ref_count", I64), ("value", I64)];

const PAGE_HEADER: Fields = &[
    ("free_list", Ptr),
    // How many more cells must be freed before the page moves to another list.
    ("countdown", I32),
    // How many must then be freed before the page is empty, or 0 if it is in a list of partial pages.
    ("next_countdown", I32),
    // The heap that allocates from the page.
    ("owner", Ptr),
    // In a list of partial pages: the next page, and the address of the link that points to this one.
    ("next", Ptr),
    ("back_link", Ptr),
    ("cell_size", I64),
    // Aligns the first cell to a cache line.
    ("padding", Bytes(16)),
];

/// A heap's state for one cell size. `bump..bump_end` are the unallocated cells of a page that was empty. `budget` is
/// the number of bytes that `free_list` may still take; each refill and each flush sets it.
const SIZE_CLASS: Fields =
    &[("free_list", Ptr), ("budget", I64), ("bump", Ptr), ("bump_end", Ptr), ("partial_pages", Ptr)];

const HEAP: Fields = &[
    // The cell that the last refill allocated.
    ("refill_result", Ptr),
    // The list of cells that other threads have freed.
    ("remote_frees", Ptr),
    ("next_abandoned", Ptr),
    ("taken_page_count", I64),
    // The header occupies the slot of size class 0, so a cell size scales directly to the offset of its class.
    ("padding", Bytes(compute_size(SIZE_CLASS) - 4 * WORD_SIZE)),
    ("size_classes", Bytes(MAX_CELL_SIZE / WORD_SIZE * compute_size(SIZE_CLASS))),
];

/// The counters of one source line. `rank` orders lines that have equal totals.
const PROFILE_ENTRY: Fields = &[
    ("retains", I64),
    ("allocations", I64),
    ("copying_updates", I64),
    ("rank", I64),
    ("caption", Ptr),
    ("first_site", Ptr),
];

/// The counters of one instruction, its indices, the next instruction of its line, and the reason for each counter.
const PROFILE_SITE: Fields = &[
    ("retains", I64),
    ("allocations", I64),
    ("copying_updates", I64),
    ("func", I64),
    ("block", I64),
    ("inst", I64),
    ("next", Ptr),
    ("retain_reason", Ptr),
    ("allocation_reason", Ptr),
    ("copy_reason", Ptr),
];

const SIGSET: Fields = &[("bits", Bytes(128))];
const STACK_T: Fields = &[("ss_sp", Ptr), ("ss_flags", I32), ("ss_size", I64)];

const GLOBAL_STATE: Fields = &[("status", I64), ("next", Ptr)];
const WORKLIST: Fields = &[("entries", Ptr), ("length", I64), ("capacity", I64)];

// What lowered code must know of these structures and encodings.
pub const ARRAY_CAPACITY_OFFSET: u32 = compute_offset(ARRAY_HEADER, 1) as u32;
pub const ARRAY_LENGTH_OFFSET: u32 = compute_offset(ARRAY_HEADER, 2) as u32;
pub const ARRAY_HEADER_BYTES: u32 = compute_size(ARRAY_HEADER) as u32;
pub const LARGE_INTEGER_OFFSET: u32 = compute_offset(LARGE_INTEGER, 1) as u32;
pub const LARGE_INTEGER_BYTES: u32 = compute_size(LARGE_INTEGER) as u32;
pub const WORK_LIST_BYTES: u32 = compute_size(WORKLIST) as u32;
pub const GLOBAL_STATE_WORDS: u32 = (compute_size(GLOBAL_STATE) / WORD_SIZE) as u32;
/// The left shift of an integer that is stored in a pointer.
pub const SMALL_INTEGER_SHIFT: u32 = 4;
/// The pointer bit that is set if the integer does not fit in the pointer, and has an allocation instead.
pub const LARGE_INTEGER_FLAG: u32 = 8;

/// The recursion depth at which the cycle collector defers a scan.
pub const MAX_SCAN_DEPTH: u32 = 64;
/// The count of an allocation whose references the collector has all subtracted. No true count reaches it.
const TRIAL_ZERO: i64 = -(3 << 29);

/// What the runtime asks a generated function of the cycle collector to do. See `lower/collector.rs`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CollectorStep {
    Subtract,
    Restore,
    Abandon,
    Sweep,
    Hold,
    ClearWeak,
    Deinit,
    ReleaseFields,
}

const STRUCTURES: &[(&str, Fields)] = &[
    ("array_header", ARRAY_HEADER),
    ("slide_prefix", SLIDE_PREFIX),
    ("large_integer", LARGE_INTEGER),
    ("page_header", PAGE_HEADER),
    ("size_class", SIZE_CLASS),
    ("heap", HEAP),
    ("profile_entry", PROFILE_ENTRY),
    ("profile_site", PROFILE_SITE),
    ("global_state", GLOBAL_STATE),
    ("waiter", &[("next", Ptr), ("thread", I64), ("awaited_state", Ptr)]),
    ("worklist", WORKLIST),
    // Those of glibc and musl on 64-bit Linux. `siginfo` and the contexts end at the last field that is read, and
    // `mutex` is an upper bound.
    ("mutex", &[("opaque", Bytes(64))]),
    ("rlimit", &[("rlim_cur", I64), ("rlim_max", I64)]),
    ("itimerval", &[("interval_sec", I64), ("interval_usec", I64), ("value_sec", I64), ("value_usec", I64)]),
    ("sigset", SIGSET),
    ("stack_t", STACK_T),
    (
        "sigaction",
        &[("sa_handler", Ptr), ("sa_mask", Bytes(compute_size(SIGSET))), ("sa_flags", I32), ("sa_restorer", Ptr)],
    ),
    ("siginfo", &[("si_signo", I32), ("si_errno", I32), ("si_code", I32), ("si_addr", Ptr)]),
    (
        "ucontext_x86_64",
        &[
            ("uc_flags", I64),
            ("uc_link", Ptr),
            ("uc_stack", Bytes(compute_size(STACK_T))),
            ("other_registers", Bytes(15 * WORD_SIZE)),
            ("rsp", I64),
        ],
    ),
    (
        "ucontext_aarch64",
        &[
            ("uc_flags", I64),
            ("uc_link", Ptr),
            ("uc_stack", Bytes(compute_size(STACK_T))),
            ("uc_sigmask", Bytes(compute_size(SIGSET))),
            ("padding", Bytes(8)),
            ("fault_address", I64),
            ("regs", Bytes(31 * WORD_SIZE)),
            ("sp", I64),
        ],
    ),
];

const SIGALRM: i64 = 14;
const MAP_PRIVATE: i64 = 0x2;
const MAP_ANONYMOUS: i64 = 0x20;
const MAP_NORESERVE: i64 = 0x4000;
const PROT_READ: i64 = 0x1;
const PROT_WRITE: i64 = 0x2;
const SA_SIGINFO: i64 = 0x4;
const SA_ONSTACK: i64 = 0x800_0000;

pub const SITE_COLUMN_BITS: i64 = 18;
pub const SITE_LINE_BITS: i64 = 26;
pub const SITE_FILE_BITS: i64 = 16;
const SITE_REASON_SHIFT: i64 = SITE_COLUMN_BITS + SITE_LINE_BITS + SITE_FILE_BITS;

/// A name in upper case is Linux's or C's, and has the same value on x86-64 and AArch64.
const INTEGERS: &[(&str, i64)] = &[
    ("word.mask", -WORD_SIZE),
    ("word.shift", WORD_SIZE.ilog2() as i64),
    // Added to the size of the elements before it is rounded down to whole words.
    ("array.header_and_rounding", compute_size(ARRAY_HEADER) + WORD_SIZE - 1),
    // The least capacity that the header cannot hold, and the least that no memory can.
    ("array.huge_capacity", 1 << 32),
    ("array.impossible_capacity", 1 << 55),
    // Set in a huge capacity, so that its low 32 bits never describe an allocation from the pool.
    ("array.huge_capacity_marker", 4 * MAX_CELL_SIZE),
    ("ref_count.shared_saturation", -(1 << 30)),
    ("tagged.pointer_mask", -8),
    ("tagged.large_flag", LARGE_INTEGER_FLAG as i64),
    ("tagged.integer_shift", SMALL_INTEGER_SHIFT as i64),
    ("tagged.word_shift", SMALL_INTEGER_SHIFT as i64 - 1),
    ("tagged.allocation_mask", -compute_size(LARGE_INTEGER)),
    ("cell.max_size", MAX_CELL_SIZE),
    ("cell.size_step", WORD_SIZE),
    // More than a page, so that the cells that a size class claims at once fit.
    ("free_list.max_bytes", 2 * PAGE_SIZE),
    ("free_list.flush_page_interval", MIB / PAGE_SIZE),
    ("page.size", PAGE_SIZE),
    ("page.mask", -PAGE_SIZE),
    ("page.shift", PAGE_SIZE.ilog2() as i64),
    ("page.payload_size", PAGE_SIZE - compute_size(PAGE_HEADER)),
    // A page becomes partial once an eighth of its cells are free.
    ("page.partial_shift", 3),
    ("huge_page.size", HUGE_PAGE_SIZE),
    ("huge_page.mask", -HUGE_PAGE_SIZE),
    ("huge_page.max_offset", HUGE_PAGE_SIZE - 1),
    // The pool obtains pages from the system in chunks.
    ("chunk.first_size", 512 * KIB),
    ("chunk.max_size", 64 * MIB),
    ("chunk.portable_size", MIB),
    ("chunk.map_flags", MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE),
    ("purge.min_request", MIB),
    ("purge.retained_pages", 16 * MIB / PAGE_SIZE),
    ("advice.min_size", 64 * KIB),
    ("advice.huge_size", 4 * MIB),
    ("advice.sample_size", 4 * MIB),
    ("stack_advice.min_limit", 16 * MIB),
    ("stack_advice.max_limit", 512 * MIB),
    ("stack_advice.min_address", 1 << 46),
    ("stack_advice.top_margin", MIB),
    ("stack_advice.total_margin", 4 * MIB),
    ("stack_advice.alignment_mask", -64 * KIB),
    ("signal_stack.size", 128 * KIB),
    ("signal_stack.map_flags", MAP_PRIVATE | MAP_ANONYMOUS),
    ("overflow.handler_flags", SA_SIGINFO | SA_ONSTACK),
    ("overflow.range_below", 64 * KIB),
    ("overflow.range_size", 16 * MIB),
    ("flush.timeout_seconds", 1),
    ("flush.signal_mask", 1 << (SIGALRM - 1)),
    ("key.uncreated", 0),
    ("key.created", 1),
    ("key.deleted", 2),
    // Any status above `destroyed` means that the global is being initialized.
    ("global.uninitialized", 0),
    ("global.initialized", 1),
    ("global.destroyed", 2),
    ("global.initializing", 3),
    ("global.poll_microseconds", 50),
    // The heap may grow by the size of the live data, and by a bounded multiple of that, between two collections.
    ("cycles.min_budget", MIB),
    ("cycles.extra_budget_factor", 4),
    ("cycles.max_extra_budget", 12 * MIB),
    ("collect.allowance", crate::analysis::FINALIZABLE_ALLOWANCE as i64),
    ("trial.zero", TRIAL_ZERO),
    ("trial.shared_zero", TRIAL_ZERO + 1),
    ("trial.root", 2),
    ("trial.all_flags", 3),
    ("trial.max_depth", MAX_SCAN_DEPTH as i64),
    ("step.subtract", CollectorStep::Subtract as i64),
    ("step.restore", CollectorStep::Restore as i64),
    ("step.sweep", CollectorStep::Sweep as i64),
    ("step.hold", CollectorStep::Hold as i64),
    ("step.clear_weak", CollectorStep::ClearWeak as i64),
    ("step.deinit", CollectorStep::Deinit as i64),
    ("step.release_fields", CollectorStep::ReleaseFields as i64),
    ("safepoint.poll_microseconds", 20),
    ("safepoint.max_polls", 500),
    ("safepoint.retry_microseconds", 1000),
    ("worklist.capacity_increment", 32),
    // An entry is at most two words.
    ("worklist.entry_shift", (2 * WORD_SIZE).ilog2() as i64),
    // The number of counters that begin a profile entry.
    ("profile.counter_count", 3),
    ("profile.line_width", crate::ir::MAX_LINE_WIDTH as _),
    // The bit fields of a trap site; see `lower/traps.rs`.
    ("site.column_mask", (1 << SITE_COLUMN_BITS) - 1),
    ("site.line_shift", SITE_COLUMN_BITS),
    ("site.line_mask", (1 << SITE_LINE_BITS) - 1),
    ("site.file_shift", SITE_COLUMN_BITS + SITE_LINE_BITS),
    ("site.file_mask", (1 << SITE_FILE_BITS) - 1),
    ("site.reason_shift", SITE_REASON_SHIFT),
    ("site.global_destroyed", 1 << SITE_REASON_SHIFT),
    ("float_text.capacity", 384),
    ("exit.usage_error", 2),
    ("char.newline", b'\n' as i64),
    ("char.plus", b'+' as i64),
    ("char.minus", b'-' as i64),
    ("char.point", b'.' as i64),
    ("char.zero", b'0' as i64),
    ("AT_FDCWD", -100),
    ("EXIT_FAILURE", 1),
    ("F_OK", 0),
    ("INT32_MIN", i32::MIN as i64),
    ("INT32_MAX", i32::MAX as i64),
    ("INT64_MAX", i64::MAX),
    ("INT64_MAX_DIV_10", i64::MAX / 10),
    ("INT64_MIN", i64::MIN),
    ("ITIMER_REAL", 0),
    ("MADV_DONTNEED", 4),
    ("MADV_HUGEPAGE", 14),
    ("MAP_FAILED", -1),
    ("PROT_READ_WRITE", PROT_READ | PROT_WRITE),
    ("RLIMIT_STACK", 3),
    ("SEGV_MAPERR", 1),
    ("SIG_UNBLOCK", 1),
    ("SIGALRM", SIGALRM),
    ("SIGSEGV", 11),
    ("SS_DISABLE", 2),
    ("UINT32_MAX", u32::MAX as i64),
];

/// Floats, and the attribute groups and metadata that `prelude.ll` defines.
const TOKENS: &[(&str, &str)] = &[
    ("INFINITY", "0x7FF0000000000000"),
    ("NAN", "0x7FF8000000000000"),
    ("default", "#0"),
    ("always_inline", "#1"),
    ("no_inline", "#2"),
    ("cold", "#3"),
    ("no_return", "#4"),
    ("no_builtin", "#5"),
    ("likely", "!0"),
    ("very_likely", "!1"),
    ("unlikely", "!2"),
    ("probable", "!3"),
    ("length_range", "!4"),
    ("cell_alignment", "!5"),
    ("rolled_loop", "!6"),
    ("tbaa.first_word", "!12"),
    ("tbaa.ref_count", "!14"),
    ("tbaa.frozen", "!16"),
    ("tbaa.weak", "!18"),
    ("tbaa.length", "!20"),
    ("tbaa.capacity", "!22"),
    ("tbaa.heap", "!24"),
    ("tbaa.page", "!26"),
];

fn find_entry<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(key, _)| *key == name).map(|&(_, value)| value)
}

/// Appends the value of the constant `name` to `text`. Returns `None`, and appends nothing, if `name` is unknown.
pub fn write_constant(text: &mut String, name: &str) -> Option<()> {
    if let Some(token) = find_entry(TOKENS, name) {
        text.push_str(token);
    } else if let Some(integer) = find_entry(INTEGERS, name) {
        _ = write!(text, "{integer}");
    } else {
        let (structure, property) = name.split_once('.')?;
        write_property(text, find_entry(STRUCTURES, structure)?, property)?;
    }
    Some(())
}

/// Appends `property` of the structure with `fields` to `text`. Returns `None` if `property` is unknown.
fn write_property(text: &mut String, fields: Fields, property: &str) -> Option<()> {
    if property == "type" {
        let types: Vec<String> = fields.iter().map(|(_, field_type)| field_type.to_string()).collect();
        _ = write!(text, "{{{}}}", types.join(", "));
        return Some(());
    }
    let find_field = |name: &str| fields.iter().position(|(field, _)| *field == name);
    let value = match (property, property.strip_suffix(".index")) {
        ("size", _) => compute_size(fields),
        ("words", _) => compute_size(fields) / WORD_SIZE,
        (_, Some(field)) => find_field(field)? as i64,
        (field, None) => compute_offset(fields, find_field(field)?),
    };
    _ = write!(text, "{value}");
    Some(())
}
