// The programs of the tests.

/** Has names and strings that are markup in HTML, or that resemble the page's own syntax. */
export const MARKUP_NAMES = String.raw`
class Holder { item: [i8] }

export noinline auto fn @"</script><img src=x>&v=#"(%"<!--\"&amp;": &Holder, %rows: &[[i8]]) {
  %row = get %rows, 0
  br ^"<b>"
^"<b>":
  print "</script>%row", %row
  store %"<!--\"&amp;", item, %row !"a <i>.x":4:2
  ret
}

export fn @other() { ret }
`;

/** The `copy` and the `destroy` in `@split` become an `unpack`, whose operand is shared. */
export const SHARED_UNPACK = `
data List { Nil, Cons(head: i64, tail: List) }

noinline fn @split(%list: List) -> List {
  %tail = field %list, Cons.tail
  %owned = copy %tail
  destroy %list
  ret %owned
}

auto fn @main(%n: i64) {
  %list = make List.Nil
  %list = make List.Cons(%n, %list)
  %list = make List.Cons(%n, %list)
  %tail = call @split(%list)
  %first = field %list, Cons.head
  %second = field %tail, Cons.head
  print %first, %second
  ret
}`;

/** Returns `count` lines that the optimizer keeps. */
export function createPadding(count: number): string {
  return Array.from({ length: count }, (_, index) => `  print ${index}`).join("\n");
}

/** `@read` retains `%item`, since `@reset` overwrites its field. `paddingCount` lines come before each of the two. */
export function createOverwriteProgram(paddingCount: number): string {
  return `
class Holder { item: [i64] }

export noinline auto fn @reset(%holder: &Holder, %other: [i64]) {
${createPadding(paddingCount)}
  store %holder, item, %other
  ret
}

export auto fn @read(%holder: &Holder, %other: [i64]) -> i64 {
${createPadding(paddingCount)}
  %item = load %holder, item
  call @reset(%holder, %other)
  %length = len %item
  %double = add %length, %length
${createPadding(paddingCount)}
  ret %double
}`;
}

/** `@pair` is inlined into three functions, which run 7, 100 and 0 times. `@rare` has the most retains. */
export const INLINED_PAIR = `
auto fn @pair(%row: [i64]) -> [[i64]] {
  %both = array [i64](%row, %row)
  ret %both
}

export noinline auto fn @rare(%row: [i64]) -> [[i64]] {
  %many = array [i64](%row, %row, %row, %row)
  call @consume(%many)
  %both = call @pair(%row)
  ret %both
}

export noinline auto fn @warm(%row: [i64]) -> [[i64]] { %both = call @pair(%row)  ret %both }
export noinline auto fn @hot(%row: [i64]) -> [[i64]] { %both = call @pair(%row)  ret %both }

auto fn @main(%n: i64) {
  br ^loop
^loop:
  %row = array i64(%n)
  %rows = call @hot(%row)
  call @consume(%rows)
  %small = le %n, 7
  if %small, ^warm, ^next
^warm:
  %row = array i64(%n, %n)
  %rows = call @warm(%row)
  call @consume(%rows)
  br ^next
^next:
  %n = sub %n, 1
  %more = gt %n, 0
  if %more, ^loop, ^done
^done:
  ret
}

export noinline auto fn @consume(%rows: [[i64]]) { %n = len %rows  print %n  ret }`;

/** Returns a program of `count` functions, into each of which `@pair` is inlined. */
export function createWideProgram(count: number): string {
  const createFunction = (_: unknown, index: number) =>
    `export auto fn @f${index}(%row: [i8]) -> [[i8]] { %both = call @pair(%row)  ret %both }`;
  const pair = "auto fn @pair(%row: [i8]) -> [[i8]] { %both = array [i8](%row, %row)  ret %both }";
  return [pair, ...Array.from({ length: count }, createFunction)].join("\n");
}
