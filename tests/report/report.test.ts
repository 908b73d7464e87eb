// Uses reports in Chromium as a reader would. `node tests/report/report.test.ts` runs these tests alone.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import {
  assertOnScreen,
  createReport,
  findCells,
  findValue,
  followLink,
  getAddressField,
  getText,
  getTexts,
  navigate,
  openReport,
  page,
  pressKey,
  projectDirectory,
  runRcopt,
  saveProfile,
  workDirectory,
  writeFile,
} from "./harness.ts";
import { INLINED_PAIR, MARKUP_NAMES, SHARED_UNPACK, createOverwriteProgram, createWideProgram } from "./programs.ts";

const inboxPath = join(projectDirectory, "examples/inbox.rcir");
const derivPath = join(projectDirectory, "corpus/programs/deriv.naive.rcir");
const pairPath = writeFile("pair.rcir", INLINED_PAIR);
const overwritePath = writeFile("overwrite.rcir", createOverwriteProgram(60));

const [derivProfile, pairProfile] = [saveProfile(derivPath, "5"), saveProfile(pairPath, "100")];
const inboxUrl = createReport(inboxPath, "--profile", saveProfile(inboxPath, "1000"));
const derivUrl = createReport(derivPath, "--profile", derivProfile);
const pairUrl = createReport(pairPath, "--profile", pairProfile);
const overwriteUrl = createReport(overwritePath);

const SELECTED_LINE = "#code .line.selected";
const SELECTED_VALUE = "#code .value.selected";

/** Returns the sum of the numbers before `noun` in `text`. */
function sumCounts(text: string, noun: string): number {
  const matches = text.matchAll(new RegExp(`([\\d,]+) ${noun}`, "g"));
  return [...matches].reduce((sum, [, digits]) => sum + Number(digits.replaceAll(",", "")), 0);
}

describe("remaining costs", () => {
  test("an inlined function lists its retains, and links to where they went", async () => {
    await openReport(`${derivUrl}#f=power`);
    assert.match(await getText("#related"), /^Inlined into @d\b/);
    const retainCount = await page.locator("#costs .kind-retain").count();
    assert.ok(retainCount > 0);
    assert.match(await getText("#functions .current small"), new RegExp(`^inlined \\d+ → ${retainCount}$`));
    assert.equal(await page.locator("#costs .hint").count(), 0);

    const cell = page.locator(".row", { has: page.locator(".remote.kind-retain") }).first();
    const sourceLine = await cell.locator(".before .number").textContent();
    await followLink(cell.locator(".remote.kind-retain a"));
    assert.match(await getText("#name"), /^@d\b/);
    assert.equal(await getText(`${SELECTED_LINE}.cost .number`), sourceLine);
    await assertOnScreen(page.locator(SELECTED_LINE));
    await followLink(page.locator(".inlined-from", { hasText: "@power" }));
    assert.equal(await getText("#name"), "@power");
  });

  test("`-f` keeps the functions that the selected one is inlined into", async () => {
    await openReport(`${createReport(pairPath, "-f", "pair")}#f=pair`);
    assert.deepEqual((await getTexts("#functions .name")).sort(), ["hot", "pair", "rare", "warm"]);
    assert.equal(await page.locator("#costs a.kind-retain").count(), 3);
  });

  test("the retains of an `unpack` are shown, with their counts", async () => {
    const path = writeFile("unpack.rcir", SHARED_UNPACK);
    await openReport(`${createReport(path, "--passes=place", "--profile", saveProfile(path, "--passes=place", "3"))}#f=split`);
    const unpacks = findCells("after", "= unpack");
    assert.equal(await unpacks.locator(".note.kind-retain").count(), 1);
    assert.ok(sumCounts((await unpacks.locator(".counts").allTextContents()).join(), "retain") > 0);
    assert.match(await getText("#functions .current small"), / → 1$/);
    // The `unpack` does the work of a `copy` and a `destroy`.
    assert.deepEqual([await page.locator(".before .moved").count(), await getTexts(".before .removed")], [2, []]);
  });

  test("a function says that nothing is left only if that is so", async () => {
    await openReport(`${derivUrl}#f=ipow`);
    assert.match(await getText("#costs"), /No retain/);
  });
});

describe("profiles", () => {
  test("each inlined copy shows its own counts, on the instruction that incurred them", async () => {
    const expectedCounts = { hot: ["100 retains", "100 allocations"], warm: ["7 retains", "7 allocations"], rare: [] };
    for (const [name, expected] of Object.entries(expectedCounts)) {
      await openReport(`${pairUrl}#f=${name}`);
      assert.deepEqual(await getTexts("#code .counts"), expected);
      assert.deepEqual(await findCells("after", "= copy").locator(".counts").allTextContents(), expected.slice(0, 1));
    }
  });

  test("the counts of all versions add up to those of the run", async () => {
    await openReport(derivUrl);
    const names = await getTexts("#functions .name");
    assert.ok(names.some((name) => name.includes(".")), "no function has a specialized version");
    let shownCounts = "";
    for (const name of names) {
      await navigate(() => page.evaluate((name) => (location.hash = `f=${name}`), name));
      const nextPageButton = page.locator("#code .more").last();
      while (await nextPageButton.isVisible()) await nextPageButton.dispatchEvent("click");
      shownCounts += `${await getText("#code .line .counts")}\n`;
    }
    const totals = JSON.parse(runRcopt(["run", "--counts", derivPath, "5"]));
    assert.deepEqual([sumCounts(shownCounts, "retain"), sumCounts(shownCounts, "allocation")], [totals.retains, totals.allocations]);
  });

  test("a profile that was saved under another spelling of the path keeps its counts", async () => {
    await openReport(`${createReport(join(workDirectory, pairPath), "--profile", pairProfile)}#f=warm`);
    assert.deepEqual(await getTexts("#code .counts"), ["7 retains", "7 allocations"]);
    assert.equal(await page.locator("#profile-warning").isVisible(), false);
  });

  test("a profile of another build is marked as such", async () => {
    await openReport(createReport(pairPath, "--profile", saveProfile(pairPath, "-O0", "100")));
    await assertOnScreen(page.locator("#profile-warning"));
  });

  test("another program's profile is rejected, even under the same path", () => {
    const profile = saveProfile(writeFile("replaced.rcir", INLINED_PAIR), "100");
    writeFile("replaced.rcir", readFileSync(inboxPath, "utf8"));
    assert.match(runRcopt(["report", "replaced.rcir", "--profile", profile], 1), /^error: .*profile/);
  });

  test("the page opens on the hottest retain", async () => {
    await openReport(pairUrl);
    assert.deepEqual([await getText("#name"), await getText(`${SELECTED_LINE} .counts`)], ["@hot", "100 retains"]);

    // In this program the hottest lines allocate.
    await openReport(inboxUrl);
    assert.equal(await getText(`${SELECTED_LINE} .text`), "%subject.1 = copy %subject");
    assert.equal(await getText("#hot-lines .current .counts"), "10 retains");
  });

  test("without a profile, it opens on a retain in a loop", async () => {
    await openReport(createReport(inboxPath));
    assert.equal(await getText(`${SELECTED_LINE} .text`), "%subject.1 = copy %subject");
    assert.equal(await page.locator("#profile").isVisible(), false);
  });

  test("each of the hottest lines leads to its instruction", async () => {
    await openReport(`${derivUrl}#f=ipow`);
    for (const index of [0, 1, 2]) {
      const link = page.locator("#hot-lines a").nth(index);
      await followLink(link);
      const location = await page.locator(`${SELECTED_LINE} .number`).getAttribute("title");
      assert.ok(location?.endsWith(`/${await link.locator(".name").textContent()}`), `${location}`);
      await assertOnScreen(page.locator(`${SELECTED_LINE} .counts`));
    }
  });
});

describe("the comparison", () => {
  test("a moved operation is linked to its new line, and does not look removed", async () => {
    await openReport(`${inboxUrl}#f=scan`);
    const movedCopy = findCells("before", "copy %subject");
    assert.equal(await movedCopy.locator(".line").getAttribute("class"), "line code moved");
    assert.equal(await movedCopy.locator(".tag").textContent(), "moved to 25");
    assert.ok((await getTexts(".before .struck .text")).includes("%mail.1 = copy %mail"));
    await followLink(movedCopy.locator(".tag"));
    assert.deepEqual(await getTexts(`${SELECTED_LINE} :is(.text, .tag)`), ["%subject.1 = copy %subject", "from 19"]);
  });

  test("a `load` that became a `borrow` loses only its retain", async () => {
    await openReport(`${inboxUrl}#f=scan`);
    const load = findCells("before", "= load");
    assert.deepEqual([await load.locator(".tag").textContent(), await load.locator(".struck").count()], ["retain removed", 0]);
  });

  test("releases that exchange their order are moved", async () => {
    const source = `export fn @f(%a: [i8], %b: [i8]) -> i64 {
      %x = push %a, 1
      print %x
      %y = push %b, 2
      %n = len %y
      print %n
      destroy %y
      destroy %x
      ret %n
    }`;
    await openReport(createReport(writeFile("releases.rcir", source)));
    assert.deepEqual(await getTexts(".before .moved .text"), ["destroy %y", "destroy %x"]);
    assert.deepEqual(await getTexts(".after .moved .text"), ["destroy %x", "destroy %y"]);
    assert.deepEqual(await getTexts(".before :is(.removed, .deleted)"), []);
  });

  test("neither an inlined call nor a body that moved to a version looks removed", async () => {
    await openReport(`${pairUrl}#f=hot`);
    assert.deepEqual(await findCells("before", "call @pair").locator(".line:not(.deleted) .tag").allTextContents(), ["inlined"]);

    const source = "export fn @f(%a: [i8]) -> i64 { %m = len %a  print %m  print %a  destroy %a  ret %m }";
    await openReport(`${createReport(writeFile("wrapper.rcir", source))}#f=f`);
    assert.deepEqual(await getTexts(".before :is(.removed, .deleted)"), []);
    assert.equal(await getText("#related"), "A wrapper; its body is now in @f.v. ");
    await followLink(page.locator("#related a"));
    assert.equal(await getText("#related"), "A specialized version of @f. ");
  });

  test("the legend shows each style of the code, in light and dark mode", async () => {
    const getStyle = (element: Element) => {
      const { backgroundColor, color } = getComputedStyle(element);
      return `${color} on ${backgroundColor}`;
    };
    await openReport(inboxUrl);
    for (const colorScheme of ["dark", "light"] as const) {
      await page.emulateMedia({ colorScheme });
      const styles = new Set<string>();
      for (const selector of [".removed", ".moved", ".deleted", ".line.cost", ".line.live", ".value.selected", ".borrow-source"]) {
        const sample = page.locator(`#legend ${selector}`);
        const style = await sample.evaluate(getStyle);
        await assertOnScreen(sample);
        assert.equal(await page.locator(`#code ${selector}`).first().evaluate(getStyle), style, selector);
        styles.add(style);
      }
      assert.equal(styles.size, 7);
    }
    await assertOnScreen(page.locator("#legend .blamed"));
  });

  test("a blamed line has a label", async () => {
    await openReport(overwriteUrl);
    const call = findCells("after", "call @reset");
    assert.equal(await call.locator(".line.blamed").count(), 1);
    assert.match((await call.locator(".blame-label").textContent()) ?? "", /Holder\.item/);
    await navigate(() => pressKey("Escape"));
    assert.deepEqual(await getTexts("#code :is(.blamed, .blame-label)"), []);
  });

  test("a blamed line in another function is quoted, and its link leads there and back", async () => {
    await openReport(overwriteUrl);
    const evidence = page.locator("#code .evidence", { hasText: "@reset," });
    assert.equal(await evidence.locator(".quoted-line").textContent(), "store %holder, item, %other");
    await followLink(evidence);
    assert.deepEqual([await getText("#name"), await getText("#code .blamed .text")], ["@reset", "store %holder, item, %other"]);
    await assertOnScreen(findCells("after", "store").locator(".blame-label"));
    await followLink(page.locator("#selection .message"));
    assert.equal(await getText("#name"), "@read");
  });

  test("a blamed line is quoted even if `-f` omits its function", async () => {
    await openReport(createReport(overwritePath, "-f", "read"));
    assert.equal(await getText("#code span.evidence .quoted-line"), "store %holder, item, %other");
  });

  test("names are shown as text, and survive the address", async () => {
    await openReport(`${createReport(writeFile("markup.rcir", MARKUP_NAMES))}#f=other`);
    await page.locator("#filter").fill("<IMG");
    await followLink(page.locator("#functions a"));
    assert.deepEqual([await getTexts("#functions .name"), await getText("#name")], [["</script><img src=x>&v=#"], "@</script><img src=x>&v=#"]);
    await followLink(findValue("after", "%row"));
    assert.deepEqual([...new Set(await getTexts("#code .borrow-source"))], ["%rows"]);
    const liveLines = await getTexts("#code .live .text");
    assert.deepEqual([liveLines[0], liveLines.includes("ret")], ["%row = get %rows, 0", false]);
    await followLink(findValue("after", String.raw`%"<!--\"&amp;"`));
    await page.reload();
    assert.equal((await getTexts(SELECTED_VALUE)).length, 2);
    assert.equal(await page.locator("img, b, i").count(), 0);
  });
});

describe("addresses", () => {
  test("Back and Forward step through the selected values", async () => {
    await openReport(`${inboxUrl}#f=scan`);
    await followLink(findValue("after", "%mail"));
    await followLink(findValue("after", "%size"));
    const getState = async () => [await getText("#name"), (await getTexts(SELECTED_VALUE))[0]];
    await navigate(() => page.goBack());
    assert.deepEqual(await getState(), ["@scan", "%mail"]);
    await navigate(() => page.goBack());
    assert.deepEqual(await getState(), ["@scan", undefined]);
    await navigate(() => page.goForward());
    assert.deepEqual(await getState(), ["@scan", "%mail"]);
    await followLink(page.locator(SELECTED_VALUE));
    assert.deepEqual(await getState(), ["@scan", undefined]);
  });

  test("a value in the Before column is in the address and in the graph", async () => {
    await openReport(`${inboxUrl}#f=scan`);
    await followLink(findValue("before", "%subject.1"));
    assert.deepEqual([await getAddressField("side"), await getAddressField("v")], ["before", "%subject.1"]);
    await page.reload();
    assert.deepEqual([(await getTexts(`.before .value.selected`)).length, await getTexts(".after .selected")], [3, []]);
    assert.equal(await getText("#graph-heading"), "Control flow before");
    // The block `^0` exists only before optimization.
    assert.deepEqual(await getTexts(".block.live text"), ["^loop", "^note", "^0"]);
    await followLink(page.locator(".block", { hasText: "^0" }));
    assert.equal(await getText(".before .line.selected .text"), "^0:");
  });

  test("a link and a note scroll their selection into view", async () => {
    await openReport(`${overwriteUrl}#f=read&v=%25double`);
    await assertOnScreen(page.locator(SELECTED_VALUE));
    await openReport(`${overwriteUrl}#f=read`);
    const note = page.locator("#costs .kind-retain");
    await followLink(note);
    await assertOnScreen(page.locator(SELECTED_LINE));

    // The address is the same for a second click.
    await page.locator("#code").evaluate((code) => code.scrollTo(0, 0));
    await note.click();
    await assertOnScreen(page.locator(SELECTED_LINE));
  });

  test("a stale link says so, and selects nothing", async () => {
    await openReport(overwriteUrl);
    const fragment = await page.evaluate(() => location.hash);
    const editedUrl = createReport(writeFile("edited.rcir", createOverwriteProgram(61)));
    const staleLinks: [url: string, notice: RegExp][] = [
      [editedUrl + fragment, /@read has changed/],
      [`${overwriteUrl}#f=renamed&v=%25item`, /no function @renamed/],
      [`${overwriteUrl}#f=read&v=%25renamed`, /no value %renamed/],
      [`${overwriteUrl}#f=read&i=9999`, /no line/],
      [`${overwriteUrl}#f=read&i=1&by=reset&n=7`, /not blamed/],
    ];
    for (const [url, notice] of staleLinks) {
      await openReport(url);
      assert.match(await getText("#notice"), notice);
      assert.deepEqual(await getTexts("#code :is(.selected, .live)"), []);
      assert.equal(await getText("#name"), url.includes("f=renamed") ? "" : "@read");
    }
    await followLink(page.locator("#functions a", { hasText: "reset" }));
    assert.equal(await page.locator("#notice").isVisible(), false);
  });
});

describe("keyboard and layout", () => {
  test("values take the keyboard focus", async () => {
    await openReport(`${inboxUrl}#f=scan`);
    await page.locator("#filter").focus();
    const pressKeys = async (...keys: string[]) => {
      for (const key of keys) await pressKey(key);
      return getText(":focus");
    };
    assert.equal(await pressKeys("Tab", "Tab"), "%inbox");
    assert.equal(await pressKeys("ArrowRight"), "%limit");
    assert.equal(await pressKeys("ArrowDown", "ArrowDown"), "%i");
    assert.equal(await page.locator(":focus").evaluate((value) => getComputedStyle(value).outlineStyle), "solid");
    await navigate(() => pressKey("Enter"));
    assert.deepEqual([await getText(".before .selected:focus"), await getAddressField("v")], ["%i", "%i"]);
    await navigate(() => pressKey("Escape"));
    assert.deepEqual(await getTexts(SELECTED_VALUE), []);
    await pressKey("Tab");
    assert.equal(await page.locator("aside :focus").count(), 1);
  });

  test("the focus stays in the code when a link leads to another function", async () => {
    await openReport(`${pairUrl}#f=pair`);
    await page.locator("#code .remote.kind-retain a").first().focus();
    await navigate(() => pressKey("Enter"));
    assert.equal(await page.locator(`${SELECTED_LINE} :focus`).count(), 1);
  });

  for (const width of [900, 1400]) {
    test(`at ${width} px a reason is directly below its line, and every panel is on the screen`, async () => {
      await openReport(overwriteUrl, width);
      const [line, reason] = [page.locator(SELECTED_LINE), page.locator(`.cell:has(.line.selected) .note`)];
      const [lineBox, reasonBox] = [await line.boundingBox(), await reason.boundingBox()];
      assert.ok(lineBox && reasonBox && Math.abs(reasonBox.y - lineBox.y - lineBox.height) < 10);
      assert.match((await reason.textContent()) ?? "", /is retained/);
      const panels = ["#selection p", "#costs a", ".block", "#functions .current", "#legend span"];
      for (const locator of [line, reason, ...panels.map((selector) => page.locator(selector))]) await assertOnScreen(locator);
      const pageSize = await page.locator("html").evaluate((html) => [html.scrollWidth, html.scrollHeight]);
      assert.deepEqual(pageSize, [width, 800]);
    });
  }
});

describe("large programs", () => {
  const countElements = () => page.locator("body *:not(script)").count();

  test("the size of the document does not grow with the number of functions", async () => {
    const url = createReport(writeFile("wide.rcir", createWideProgram(2000)));
    await openReport(`${url}#f=f1999`);
    await assertOnScreen(page.locator("#functions .current"));
    assert.ok((await countElements()) < 2000);
    assert.equal(await page.evaluate("parsedDetails.size"), 1);

    await followLink(page.locator(".inlined-from"));
    assert.match(await getText("#related"), /and 1,988 more/);
    assert.ok((await countElements()) < 6000);
    await page.locator("#filter").fill("f123");
    assert.equal((await getTexts("#functions .name")).length, 11);
  });

  test("a link into a long function renders only the rows around its line", async () => {
    await openReport(createReport(writeFile("long.rcir", createOverwriteProgram(1500)), "-f", "read"));
    await assertOnScreen(page.locator(SELECTED_LINE));
    assert.equal(await page.locator(".row").count(), 400);
    await page.getByText("Show previous").locator("visible=true").click();
    await page.getByText("Show next").locator("visible=true").click();
    const lineNumbers = (await getTexts(".after .number")).map(Number);
    assert.equal(await page.locator(".row").count(), 1200);
    assert.deepEqual(lineNumbers, lineNumbers.toSorted((a, b) => a - b));
  });
});
