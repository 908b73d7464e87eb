//! Several modules in one process: what they may exchange, and the symbols that copy and destroy their values.

use crate::sandbox::Sandbox;

const CAUSE: &str = "separately_built_modules_cannot_exchange_counted_values";

const ANY_LIBRARY: &str = "export auto fn @make_item(%n: i64) -> any { %item = erase %n  ret %item }";
const ANY_CLIENT: &str = "extern fn @make_item(i64) -> any
    auto fn @main() { %own = erase 1  %item = call @make_item(7)  %is_integer = is i64 %item  print %is_integer  ret }";

#[test]
fn exchanging_counted_values_is_a_link_error_with_any_linker() {
    let sandbox = Sandbox::with(&[("library.rcir", ANY_LIBRARY), ("client.rcir", ANY_CLIENT)]);
    let script = "for name in library client; do
          rcopt emit $name.rcir -o $name.ll; rcopt build -c $name.rcir -o $name.o
          rcopt build -c --target wasm32-wasi $name.rcir -o $name.wasm.o
        done; ar rc liblibrary.a library.o";
    sandbox.prints(script, "");
    for command in [
        "rcopt build client.rcir library.o",
        "rcopt build library.rcir client.o",
        "gcc client.o -L. -llibrary",
        "gcc -Wl,--gc-sections library.o client.o",
        "clang-22 -fuse-ld=lld client.o library.o",
        "clang-22 -w -fuse-ld=lld -flto client.ll library.ll",
        "clang-15 -w client.ll library.ll",
        "clang-22 -w --target=wasm32-wasi client.wasm.o library.wasm.o",
    ] {
        let message = sandbox.sh(&format!("{command} -o program")).with_status(1).stderr;
        assert!(message.contains(&format!("{CAUSE}.make_item.result1")), "{command}: {message}");
    }
    sandbox.prints("grep -v ^extern client.rcir | rcopt run library.rcir -", "true\n");
}

#[test]
fn exchanging_counted_values_with_a_shared_library_traps() {
    let sandbox = Sandbox::with(&[("library.rcir", ANY_LIBRARY), ("client.rcir", ANY_CLIENT)]);
    let script =
        "rcopt build library.rcir -o library.so -- -shared -fPIC; rcopt build client.rcir library.so -o program";
    sandbox.prints(script, "");
    let message = sandbox.sh("./program").with_status(134).with_stdout("").stderr;
    assert!(message.contains("cannot exchange counted values, as @make_item does"), "{message}");
}

#[test]
fn every_kind_of_counted_type_and_of_use_is_guarded() {
    let types = ["List", "weak List", "[i8]", "fn(any)", "any", "Pair", "MaybeList"];
    let declarations = "class List { items: [any] }  data Pair { Of(a: i64, b: i64) }
        data MaybeList { None, Some(list: List) }\n";
    let (mut library, mut client) = (declarations.to_owned(), declarations.to_owned());
    for (index, ty) in types.iter().enumerate() {
        library += &format!("export fn @f{index}(%x: &{ty}) {{ ret }}\n");
        let usage = match index % 3 {
            0 => format!("call @f{index}(%x)"),
            1 => format!("%p = address @f{index}  call extern fn(&{ty}) %p(%x)"),
            _ => format!("%c = closure @f{index}()  call %c(%x)"),
        };
        client += &format!("extern fn @f{index}(&{ty})  export auto fn @g{index}(%x: &{ty}) {{ {usage}  ret }}\n");
    }
    let sandbox = Sandbox::with(&[("library.rcir", &library), ("client.rcir", &client)]);
    let script =
        "rcopt build -c library.rcir -o library.o; rcopt build -O0 client.rcir library.o -o a.so -- -shared -fPIC";
    let message = sandbox.sh(script).with_status(1).stderr;
    for (index, ty) in types.iter().enumerate() {
        assert!(message.contains(&format!("{CAUSE}.f{index}.parameter1")), "{ty}: {message}");
    }
}

#[test]
fn modules_may_share_c_functions_foreign_objects_and_opaque_pointers() {
    let declarations = "foreign Handle retain @ignore release @ignore  data MaybeHandle { None, Some(handle: Handle) }
        extern fn @ignore(ptr)  extern fn @observe(&Item)  class Item { n: i64 }\n";
    let library = format!(
        "{declarations}
         export auto fn @create() -> Item {{ %item = new Item(7)  call @observe(%item)  ret %item }}
         export auto fn @combine(%own: Item, %other: ptr, %handle: &MaybeHandle) -> i64 {{ %n = load %own, n  ret %n }}
         export auto fn @unused(%item: Item) {{ ret }}"
    );
    let client = format!(
        "{declarations}
         extern fn @create() -> ptr  extern fn @combine(ptr, &Item, &MaybeHandle) -> i64  extern fn @unused(Item)
         auto fn @main() {{
           %own = new Item(1)  call @observe(%own)
           %other = call @create()  %none = make MaybeHandle.None
           %n = call @combine(%other, %own, %none)  print %n
           ret
         }}"
    );
    let c_source = "void ignore(void *handle) {} void observe(void *item) {}";
    let sandbox = Sandbox::with(&[("library.rcir", &library), ("client.rcir", &client), ("host.c", c_source)]);
    for (target, flags) in [("x86-64", ""), ("x86-64", "-flto -fuse-ld=lld"), ("wasm32-wasi", "")] {
        let script = format!(
            "rcopt build --target {target} -c library.rcir -o library.o -- {flags}
             rcopt build --target {target} client.rcir library.o host.c -o program -- {flags}
             {} ./program",
            super::get_launcher(target)
        );
        sandbox.prints(&script, "7\n");
    }
}

/// Returns a library whose `Item` is in the signature of an export, and whose `Event` is only passed to an extern.
fn format_library(name: &str) -> String {
    format!(
        r#"class Item deinit @close_item {{}}  class Event deinit @close_event {{}}
           fn @close_item(%item: &Item) {{ print "{name} item"  ret }}
           fn @close_event(%event: &Event) {{ print "{name} event"  ret }}
           extern fn @{name}_notify(Event)
           fn @notify() {{ %event = new Event()  call @{name}_notify(%event)  ret }}
           export fn @{name}_create() -> Item {{ call @notify()  %item = new Item()  ret %item }}
        "#
    )
}

#[test]
fn copy_and_destroy_symbols_survive_new_exports_and_do_not_clash() {
    let sandbox = Sandbox::with(&[]);
    for name in ["left", "right"] {
        let c_source = format!(
            r#"#include "{name}.h"
               void {name}_notify(library_Event *event) {{
                 library_Event_destroy(library_Event_copy(event));
                 library_Event_destroy(event);
               }}
               void run_{name}(void) {{
                 library_Item *item = {name}_create();
                 library_Item_destroy(library_Item_copy(item));
                 library_Item_destroy(item);
               }}"#
        );
        sandbox.write(&format!("{name}.c"), c_source);
        // Both modules have one file name, and the same type names.
        sandbox.write("library.rcir", format_library(name));
        sandbox.prints(&format!("rcopt header library.rcir -o {name}.h"), "");
        let unrelated =
            format!("export fn @a_{name}() {{ ret }}\n{}export fn @z_{name}() {{ ret }}\n", format_library(name));
        sandbox.write("library.rcir", &unrelated);
        let script = format!("rcopt header library.rcir | diff {name}.h - | grep '^[<>]' || true");
        sandbox.prints(&script, &format!("> void a_{name}(void);\n> void z_{name}(void);\n"));
        // The old header still links after an export with the same types is added.
        let related = format!("export fn @b_{name}(%item: &Item) {{ call @notify()  ret }}\n{unrelated}");
        sandbox.write(&format!("{name}.rcir"), related);
    }
    sandbox.write("main.c", "void run_left(void), run_right(void); int main(void) { run_left(); run_right(); }");
    for target in ["x86-64", "wasm32-wasi"] {
        let script = format!(
            "rcopt build --target {target} -c left.rcir -o left.o
             rcopt build --target {target} right.rcir left.o left.c right.c main.c -o program -- -Wall -Werror
             {} ./program",
            super::get_launcher(target)
        );
        sandbox.prints(&script, "left event\nleft item\nright event\nright item\n");
    }
    sandbox.prints("g++ -Wall -Werror -fsyntax-only -x c++ left.c", "");
}
