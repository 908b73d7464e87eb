// The selection is stored in the URL's fragment, so that links, Back and Forward restore it.

"use strict";

/**
 * @typedef {object} Address
 * @property {string} function `f` in the fragment.
 * @property {number} [side] `side=before`. The default is `AFTER`.
 * @property {string} [value] `v`, with its `%`.
 * @property {number} [line] `i`, an index into `Side.lines`.
 * @property {{function: string, note: number}} [blamedBy] `by` and `n`: the note that cites `line` as evidence.
 */

/**
 * Returns the fragment for `address`. One that selects something carries the function's fingerprint as `h`, since
 * line indices and the names of temporaries denote other things once the code changes.
 * @param {Address} address
 * @returns {string}
 */
function formatAddress({ function: name, side, value, line, blamedBy }) {
  const fields = new URLSearchParams({ f: name });
  if (value === undefined && line === undefined) return `#${fields}`;
  if (side === BEFORE) fields.set("side", "before");
  if (value !== undefined) fields.set("v", value);
  if (line !== undefined) fields.set("i", String(line));
  if (blamedBy) {
    fields.set("by", blamedBy.function);
    fields.set("n", String(blamedBy.note));
  }
  fields.set("h", findEntry(name)?.fingerprint ?? "");
  return `#${fields}`;
}

/**
 * Returns as much of the address in `fragment` as is valid in this report, and an error message if that is not all.
 * @param {string} fragment
 * @returns {{address: Address | null, error?: string}}
 */
function parseAddress(fragment) {
  const fields = new URLSearchParams(fragment.slice(1));
  const name = fields.get("f") ?? "";
  const entry = findEntry(name);
  if (!entry) return { address: null, error: `This link is stale: the report has no function \`@${name}\`.` };
  const rejectSelection = (/** @type {string} */ reason) => ({
    address: { function: name },
    error: `This link is stale: \`@${name}\` ${reason}. Nothing is selected.`,
  });
  if ((fields.get("h") ?? entry.fingerprint) !== entry.fingerprint) return rejectSelection("has changed since it was made");

  /** @type {Address & {side: number}} */
  const address = { function: name, side: fields.get("side") === "before" ? BEFORE : AFTER };
  const lines = getDetail(entry).sides[address.side]?.lines ?? [];
  const [value, line, blamingFunction] = ["v", "i", "by"].map((key) => fields.get(key));
  if (value !== null) {
    if (findDefinition(lines, value) < 0) return rejectSelection(`has no value \`${value}\``);
    address.value = value;
  }
  if (line !== null) {
    address.line = Number(line);
    if (!lines[address.line]) return rejectSelection(`has no line with the index ${line}`);
  }
  if (blamingFunction !== null) {
    address.blamedBy = { function: blamingFunction, note: Number(fields.get("n")) };
    const citesLine = (/** @type {Evidence} */ { target }) =>
      target?.function === name && target.side === address.side && target.line === address.line;
    if (!findBlamingNote(address)?.evidence.some(citesLine)) return rejectSelection("is not blamed by that note");
  }
  return { address };
}

/**
 * @param {Address} address
 * @returns {Note | undefined}
 */
function findBlamingNote({ blamedBy }) {
  const entry = blamedBy && findEntry(blamedBy.function);
  return entry && getDetail(entry).notes[blamedBy.note];
}

/**
 * Returns a link to `address`, or plain text if the report omits its function. See `setTabStop` for the Tab key.
 * @param {string} className
 * @param {Address} address
 * @param {Child[]} children
 * @returns {HTMLElement}
 */
function createLink(className, address, ...children) {
  if (!findEntry(address.function)) return createElement("span", className, ...children);
  const link = createElement("a", className, ...children);
  link.setAttribute("href", formatAddress(address));
  link.tabIndex = -1;
  return link;
}
