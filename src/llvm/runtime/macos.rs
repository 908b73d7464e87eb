//! The constants and structures of macOS on arm64 that differ from Linux's in `constants.rs`, or that Linux lacks.
//!
//! They are those of the SDK's `sys/signal.h`, `sys/mman.h`, `sys/_types/_ucontext.h` and `mach/arm/_structs.h`.

/// Each name with its value.
const CONSTANTS: &[(&str, &str)] = &[
    ("SIG_UNBLOCK", "2"),
    ("SS_DISABLE", "4"),
    // `SA_SIGINFO | SA_ONSTACK`.
    ("overflow.handler_flags", "65"),
    // `MAP_PRIVATE | MAP_ANON`.
    ("signal_stack.map_flags", "4098"),
    ("sigaction.words", "2"),
    ("sigaction.sa_flags", "12"),
    ("siginfo.si_addr", "24"),
    ("stack_t.type", "{ptr, i64, i32}"),
    ("stack_t.ss_size", "8"),
    ("stack_t.ss_flags", "16"),
];

/// Those that only lines under the condition `macos` name.
const OWN_CONSTANTS: &[(&str, &str)] =
    &[("SIGBUS", "10"), ("ucontext_macos.uc_mcontext", "48"), ("mcontext_macos.sp", "264")];

/// Returns the value of the constant `name`, unless `constants.rs` has the one for the target. `is_macos` selects that.
pub fn find_constant(name: &str, is_macos: bool) -> Option<&'static str> {
    let overrides = if is_macos { CONSTANTS } else { &[] };
    overrides.iter().chain(OWN_CONSTANTS).find(|(key, _)| *key == name).map(|&(_, value)| value)
}
