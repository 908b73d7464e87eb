// The JSON that `mod.rs` and `function.rs` embed in the page.

"use strict";

/** @typedef {[retains: number, allocations: number, copies: number]} Counts */
/** @typedef {{function: string, side: number, line: number}} LineRef `line` is an index into `Side.lines`. */
/** @typedef {{target: LineRef, location: string, counts: Counts, reason: string}} HotLine */
/**
 * @typedef {object} Summary
 * @property {string[]} files
 * @property {number[]} before The numbers of retains, releases, heap allocations and instructions.
 * @property {number[]} after
 * @property {HotLine[] | null} hotLines Hottest first; null without a profile.
 * @property {boolean} isProfileExact False if some counts are known only by source line.
 * @property {LineRef | null} hottestRetain
 */
/**
 * @typedef {object} Entry One function in the list.
 * @property {string} name
 * @property {string} fingerprint A hash of the function's code, before and after.
 * @property {"optimized" | "wrapper" | "inlined" | "replaced" | "unused"} status
 * @property {number[]} retains Before and after. Unless `status` is "optimized", those in its code elsewhere count too.
 * @property {number} totalCount The sum of the profile's counts.
 */
/** @typedef {[text: string, kind: "head" | "label" | "code", locationIndex: number]} Line */
/** @typedef {[name: string, firstLine: number, rank: number, edges: [target: number, label: string][]]} Block */
/** @typedef {{lines: Line[], locations: string[], blocks: Block[], loans: [value: string, source: string][]}} Side */
/** @typedef {{message: string, location: string, target: LineRef | null, text: string | null}} Evidence */
/**
 * @typedef {object} Note
 * @property {string} kind
 * @property {boolean} isCost
 * @property {string} message
 * @property {string} location
 * @property {string | null} pass
 * @property {string[]} values Names on the After side.
 * @property {(number | null)[]} lines The index of its line on each side.
 * @property {Counts | null} counts The part of its instruction's counts that it explains.
 * @property {Evidence[]} evidence
 */
/**
 * @typedef {{kind: string, message: string, location: string, target: LineRef, beforeLine: number, counts: Counts | null}} RemoteCost
 * A cost of this function's code in another function.
 */
/**
 * @typedef {object} Detail
 * @property {(Side | null)[]} sides Before, then after.
 * @property {(number | null)[][]} rows The index of the line on each side.
 * @property {number[]} removed The Before lines whose retain or release is eliminated.
 * @property {[beforeLine: number, afterLine: number][]} moves
 * @property {[afterLine: number, counts: Counts][]} counts
 * @property {[afterLine: number, source: LineRef][]} inlinedRuns The first line of each run of another function's code.
 * @property {[beforeLine: number, callee: string][]} inlinedCalls
 * @property {Note[]} notes
 * @property {string | null} derivedFrom
 * @property {string[]} versions
 * @property {LineRef[]} inlinedInto
 * @property {RemoteCost[]} remoteCosts Hottest first.
 */

const [BEFORE, AFTER] = [0, 1];

const readJson = (/** @type {string} */ id) => JSON.parse(document.getElementById(id)?.textContent ?? "");

/** @type {Summary} */
const summary = readJson("summary");
/** @type {Entry[]} */
const entries = readJson("index");
const entryIndices = new Map(entries.map((entry, index) => [entry.name, index]));

/**
 * @param {string} name
 * @returns {Entry | undefined}
 */
function findEntry(name) {
  return entries[entryIndices.get(name) ?? -1];
}

/** @type {Map<Entry, Detail>} */
const parsedDetails = new Map();

/**
 * Returns the code and the notes of `entry`, which are parsed on first use.
 * @param {Entry} entry
 * @returns {Detail}
 */
function getDetail(entry) {
  const detail = parsedDetails.get(entry) ?? readJson(`function-${entryIndices.get(entry.name)}`);
  parsedDetails.set(entry, detail);
  return detail;
}
