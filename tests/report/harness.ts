// Writes reports to a temporary directory, and opens them in one Chromium process that all tests share.
//
// `RCOPT` is the binary under test. `CHROMIUM` is the browser, and defaults to the `chromium` on `PATH`.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after, afterEach } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium, type Locator } from "playwright-core";

export const projectDirectory = resolve(import.meta.dirname, "../..");
export const workDirectory = mkdtempSync(join(tmpdir(), "rcopt-report-"));
const rcoptPath = resolve(process.env.RCOPT ?? join(projectDirectory, "target/debug/rcopt"));
const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();

const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
export const page = await browser.newPage();

/** Script errors, console errors, and requests for anything but a report. Any of them fails the current test. */
const pageErrors: string[] = [];
page.on("pageerror", (error) => pageErrors.push(error.stack ?? error.message));
page.on("console", (message) => message.type() === "error" && pageErrors.push(message.text()));
page.on("request", (request) => /^file:.*\.html\?/.test(request.url()) || pageErrors.push(request.url()));
afterEach(() => assert.deepEqual(pageErrors.splice(0), []));

after(async () => {
  await browser.close();
  rmSync(workDirectory, { recursive: true });
});

/** Runs rcopt in the work directory, and returns its standard error. */
export function runRcopt(args: string[], expectedStatus = 0): string {
  const { status, stderr } = spawnSync(rcoptPath, args, { cwd: workDirectory, encoding: "utf8" });
  assert.equal(status, expectedStatus, `rcopt ${args.join(" ")}: ${stderr}`);
  return stderr;
}

/** Writes `text` to the file `name` in the work directory, and returns `name`. */
export function writeFile(name: string, text: string): string {
  writeFileSync(join(workDirectory, name), text);
  return name;
}

let fileCount = 0;

/** Runs the program at `path` with `args`, and returns the name of the file that holds its profile. */
export function saveProfile(path: string, ...args: string[]): string {
  return writeFile(`${fileCount++}.profile`, runRcopt(["run", "--profile", path, ...args]));
}

/** Runs `rcopt report` with `args`, and returns the URL of the page. */
export function createReport(...args: string[]): string {
  const outputPath = join(workDirectory, `${fileCount++}.html`);
  runRcopt(["report", ...args, "-o", outputPath]);
  return pathToFileURL(outputPath).href;
}

let loadCount = 0;

/** Loads `url` as a new document: a unique query prevents a navigation within the current one. */
export async function openReport(url: string, width = 1400): Promise<void> {
  if (page.viewportSize()?.width !== width) await page.setViewportSize({ width, height: 800 });
  await page.goto(Object.assign(new URL(url), { search: String(loadCount++) }).href);
}

/** Runs `action`, which must change the fragment, and waits until the page has handled that. */
export async function navigate(action: () => Promise<unknown>): Promise<void> {
  const pending = await page.evaluateHandle(() => ({
    event: new Promise<void>((resolve, reject) => {
      addEventListener("hashchange", () => resolve(), { once: true });
      setTimeout(() => reject(new Error("the fragment did not change")), 30_000);
    }),
  }));
  await action();
  await pending.evaluate(({ event }) => event);
}

export const followLink = (link: Locator) => navigate(() => link.first().click());
export const pressKey = (key: string) => page.keyboard.press(key);
export const getTexts = (selector: string) => page.locator(selector).allTextContents();
export const getText = async (selector: string) => (await getTexts(selector)).join("\n");
export const getAddressField = async (key: string) =>
  new URLSearchParams(await page.evaluate(() => location.hash.slice(1))).get(key);

/** Returns the cells in the column `side` whose code contains `text`. */
export function findCells(side: "before" | "after", text: string | RegExp): Locator {
  return page.locator(`.cell.${side}`).filter({ has: page.locator(".text", { hasText: text }) });
}

/** Returns the first occurrence of the value `name` in the column `side`. */
export function findValue(side: "before" | "after", name: string): Locator {
  return page.locator(`.cell.${side} .value`).getByText(name, { exact: true }).first();
}

/** Asserts that the first match of `locator` is within the window, and is neither scrolled away nor covered. */
export async function assertOnScreen(locator: Locator): Promise<void> {
  const isOnScreen = await locator.first().evaluate((element) => {
    const { left, right, top, bottom } = element.getClientRects()[0];
    return element.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
  });
  assert.ok(isOnScreen, `${locator} is not on the screen`);
}
