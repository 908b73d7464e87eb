//! macOS on arm64. Nothing here can run its programs, so they are compiled to Mach-O and linked against a stub library.

use crate::sandbox::Sandbox;

/// The symbols of `libSystem` that a module may use, as a text-based stub. Each is in the SDK's `libSystem.tbd`.
const SYSTEM_STUB: &str = "\
--- !tapi-tbd
tbd-version: 4
targets: [ arm64-macos ]
install-name: /usr/lib/libSystem.B.dylib
exports:
  - targets: [ arm64-macos ]
    symbols: [
      __Exit, ___cxa_atexit, ___error, ___stderrp, ___stdoutp, __tlv_bootstrap, _abort, _aligned_alloc, _bzero,
      _calloc, _exit, _ferror, _fflush, _fmod, _fprintf, _fputc, _free, _fwrite, _malloc, _memcpy, _memmove,
      _memset, _mmap, _munmap, _os_unfair_lock_lock, _os_unfair_lock_trylock, _os_unfair_lock_unlock, _perror,
      _pthread_atfork, _pthread_key_create, _pthread_key_delete, _pthread_kill, _pthread_self, _pthread_setspecific,
      _pthread_sigmask, _realloc, _setitimer, _sigaction, _sigaltstack, _snprintf, _strlen, _strspn, _usleep,
      dyld_stub_binder ]
...
";

/// Uses threads, the pool, globals, a tail call, `errno`, floats and an extern with a counted parameter.
const PROGRAM: &str = r#"
    data List { Nil, Cons(head: i64, tail: List) }
    class Node { next: any }
    extern fn @take(List, i8, u16) -> i8
    const @table: List = @build
    global @last: List = @build
    auto fn @build() -> List { %nil = make List.Nil %n = call @take(%nil, -1, 1) %h = convert i64 %n %l = make List.Cons(%h, %nil) ret %l }
    export auto fn @identity(%list: List) -> List { share %list ret %list }
    noinline fn @even(%n: i64) -> bool { %zero = eq %n, 0 if %zero, ^yes, ^no ^yes: ret true ^no: %m = sub %n, 1 become @odd(%m) }
    noinline fn @odd(%n: i64) -> bool { %zero = eq %n, 0 if %zero, ^no, ^yes ^no: ret false ^yes: %m = sub %n, 1 become @even(%m) }
    auto fn @main(%n: i64) {
      %table = load @table store @last, %table
      %any = erase %n %node = new Node(%any) %cycle = erase %node store %node, next, %cycle
      %is_even = call @even(%n) %x = convert f64 %n %r = rem %x, 3.0 print %is_even, %r, "done" ret
    }"#;

const LIBRARY: &str = "signed char take(void *list, signed char a, unsigned short b) { return a + b; }";

fn create_sandbox() -> Sandbox {
    Sandbox::with(&[("a.rcir", PROGRAM), ("take.c", LIBRARY), ("libSystem.tbd", SYSTEM_STUB)])
}

#[test]
fn programs_link_as_mach_o_with_only_the_symbols_of_macos() {
    let sandbox = create_sandbox();
    for flags in ["", "--dev --counts --allocator malloc", "--clang clang-15"] {
        let script = format!(
            "rcopt build --target aarch64-macos {flags} a.rcir take.c -L . -o a -- \
               -fuse-ld=lld --ld-path=$(which ld64.lld-22) -mlinker-version=700
             llvm-readobj-22 a | grep ^Format; llvm-nm-22 --extern-only -j a | grep -x -e _main -e _identity"
        );
        sandbox.prints(&script, "Format: Mach-O arm64\n_identity\n_main\n");
    }
}

#[test]
fn the_caller_extends_small_integers() {
    let ir = create_sandbox().sh("rcopt emit --target aarch64-macos a.rcir").with_status(0).stdout;
    let call = ir.lines().find(|line| line.contains("call i8 @\"take\"")).unwrap();
    assert!(call.contains("i8 signext") && call.contains("i16 zeroext"), "{call}");
}
