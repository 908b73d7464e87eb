// What an address selects in its function.

"use strict";

/**
 * @param {string} name The function that `note` belongs to.
 * @param {Note} note
 * @returns {Address} The address of the line of `note`.
 */
function getNoteAddress(name, { kind, lines }) {
  const side = lines[AFTER] === null || (kind === "removed" && lines[BEFORE] !== null) ? BEFORE : AFTER;
  return { function: name, side, line: lines[side] ?? undefined };
}

class CodeSelection {
  /**
   * @param {Detail} detail
   * @param {Address} address A result of `parseAddress`.
   */
  constructor(detail, address) {
    this.address = address;
    const isEmpty = address.value === undefined && address.line === undefined;
    /** `BEFORE` or `AFTER`. The graph shows this side. */
    this.side = isEmpty ? (detail.sides[AFTER] ? AFTER : BEFORE) : (address.side ?? AFTER);
    const code = /** @type {Side} */ (detail.sides[this.side]);

    const blamingNote = findBlamingNote(address);
    const isSelected = (/** @type {Note} */ note) => {
      if (address.line !== undefined) return note.lines[this.side] === address.line;
      if (address.value === undefined) return false;
      if (this.side === AFTER) return note.values.includes(address.value);
      const line = code.lines[note.lines[BEFORE] ?? -1];
      // The head names every parameter, but a note on it is about only one.
      const values = line && line[1] !== "head" ? Object.values(listValues(line)).flat() : note.values;
      return values.includes(address.value);
    };
    /** The function that `notes` belong to. */
    this.noteOwner = address.blamedBy?.function ?? address.function;
    this.notes = blamingNote ? [blamingNote] : detail.notes.filter(isSelected);

    const hasOwnNotes = this.side === AFTER && this.noteOwner === address.function;
    const noteValues = hasOwnNotes ? this.notes.flatMap((note) => (note.isCost ? note.values : [])) : [];
    /** The value whose lifetime is highlighted: that of the address, or else the one that a selected cost is about. */
    this.value = address.value ?? noteValues.find((value) => findDefinition(code.lines, value) >= 0);
    const loans = this.value ? code.loans : [];
    /** @type {Set<number>} */
    this.liveLines = this.value ? computeLifetime(code, this.value) : new Set();
    this.borrowSources = collectReachable(this.value ?? "", loans);
    this.borrowers = collectReachable(this.value ?? "", loans.map(([value, source]) => [source, value]));

    /** @type {Map<number, Set<string>>[]} For each side, the labels of the lines that `notes` blame. */
    this.blameLabels = [new Map(), new Map()];
    for (const { target, message } of this.notes.flatMap((note) => note.evidence)) {
      if (target?.function !== address.function) continue;
      const labels = this.blameLabels[target.side];
      labels.set(target.line, (labels.get(target.line) ?? new Set()).add(message));
    }
  }
}
