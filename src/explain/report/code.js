// Renders one function's code before and after optimization, side by side.

"use strict";

/** The maximum number of costs in other functions that are shown beside one line. */
const MAX_REMOTE_COSTS_PER_LINE = 3;

const getLineNumber = (/** @type {string} */ location) => location.slice(location.lastIndexOf(":") + 1);

class CodeView {
  /**
   * @param {Entry} entry
   * @param {Detail} detail
   * @param {CodeSelection} selection
   */
  constructor(entry, detail, selection) {
    this.name = entry.name;
    this.detail = detail;
    this.selection = selection;
    this.removedLines = new Set(detail.removed);
    /** For each side, the line on the other side that a moved line corresponds to. */
    this.moves = [new Map(detail.moves), new Map(detail.moves.map(([before, after]) => [after, before]))];
    this.counts = new Map(detail.counts);
    this.inlinedRuns = new Map(detail.inlinedRuns);
    this.inlinedCalls = new Map(detail.inlinedCalls);
    /** False if the function's code is now elsewhere, so that the two sides cannot be compared. */
    this.isComparable = entry.status === "optimized";
    this.costs = Map.groupBy(detail.notes.filter((note) => note.isCost), (note) => note.lines[AFTER]);
    this.remoteCosts = Map.groupBy(detail.remoteCosts, (cost) => cost.beforeLine);

    const locations = detail.sides.flatMap((side) => side?.locations ?? []);
    const digitCount = locations.reduce((maximum, location) => Math.max(maximum, getLineNumber(location).length), 2);
    getElement("code").style.setProperty("--digit-count", String(digitCount));
    getElement("code").scrollTop = 0;
    getElement("after-heading").textContent = this.isComparable ? "After" : `After: ${entry.status}`;
    this.rows = new PagedList(getElement("code"), detail.rows, (row) =>
      createElement("div", "row", this.renderCell(row, BEFORE), this.renderCell(row, AFTER)),
    );
  }

  /**
   * @param {(number | null)[]} row
   * @param {number} side
   * @returns {HTMLElement}
   */
  renderCell(row, side) {
    const cell = createElement("div", side === BEFORE ? "cell before" : "cell after");
    const index = row[side];
    if (index !== null) {
      const source = side === AFTER && this.inlinedRuns.get(index);
      if (source) cell.append(createLink("inlined-from", source, `inlined from @${source.function}`));
      cell.append(this.renderLine(row, side, index), createElement("div", "annotations"));
      this.highlightCell(cell, side, index);
    } else if (side === AFTER && !this.isComparable) {
      if (row[BEFORE] === 0 && this.remoteCosts.size) cell.append(createElement("p", "hint", "Each cost that is left is linked beside its line."));
      const costs = this.remoteCosts.get(row[BEFORE] ?? -1) ?? [];
      const omittedCount = costs.length - MAX_REMOTE_COSTS_PER_LINE;
      cell.append(...costs.slice(0, MAX_REMOTE_COSTS_PER_LINE).map(renderRemoteCost));
      if (omittedCount > 0) cell.append(createElement("small", "note", `and ${formatNumber(omittedCount)} more, under Remaining costs`));
    }
    return cell;
  }

  /**
   * @param {(number | null)[]} row
   * @param {number} side
   * @param {number} index
   * @returns {HTMLElement}
   */
  renderLine(row, side, index) {
    const { lines, locations } = /** @type {Side} */ (this.detail.sides[side]);
    const [text, kind, locationIndex] = lines[index];
    const code = createElement("span", "text");
    for (const token of tokenizeLine(text)) {
      code.append(token.isValue ? createLink("value", { function: this.name, side, value: token.text }, token.text) : token.text);
    }
    const lineNumber = createElement("span", "number", getLineNumber(locations[locationIndex]));
    lineNumber.title = locations[locationIndex];
    const line = createElement("div", `line ${kind}`, lineNumber, code);

    const counterpart = this.moves[side].get(index);
    const isUnpaired = row[1 - side] === null && this.isComparable;
    const callee = side === BEFORE ? this.inlinedCalls.get(index) : undefined;
    if (counterpart !== undefined) {
      line.classList.add("moved");
      line.append(this.renderMoveLink(side, counterpart, isUnpaired, locations[locationIndex]));
    } else if (side === BEFORE && this.removedLines.has(index)) {
      line.classList.add("removed");
      if (!isUnpaired) line.append(createElement("span", "tag", "retain removed"));
      line.classList.toggle("struck", isUnpaired);
    } else if (callee !== undefined) {
      line.append(createLink("tag", { function: callee }, "inlined"));
    } else if (side === BEFORE && isUnpaired) {
      line.classList.add("deleted");
    }
    if (side === AFTER) {
      line.classList.toggle("cost", this.costs.has(index));
      line.append(...renderCounts(this.counts.get(index)));
    }
    return line;
  }

  /**
   * @param {number} side The side of the moved line.
   * @param {number} counterpart The index of its line on the other side.
   * @param {boolean} isUnpaired False if the instruction stays, and only its retain moves.
   * @param {string} location The source line of the moved line. It keeps that if only the order of blocks changed.
   * @returns {HTMLElement}
   */
  renderMoveLink(side, counterpart, isUnpaired, location) {
    const { lines, locations } = /** @type {Side} */ (this.detail.sides[1 - side]);
    const otherLocation = locations[lines[counterpart][2]];
    const verb = isUnpaired ? "moved" : "retain moved";
    const direction = `${side === AFTER ? "from" : `${verb} to`} ${getLineNumber(otherLocation)}`;
    const caption = otherLocation === location ? verb : direction;
    return createLink("tag", { function: this.name, side: 1 - side, line: counterpart }, caption);
  }

  /**
   * Applies the selection to `cell`, and renders the labels and the notes below its line.
   * @param {Element} cell
   * @param {number} side
   * @param {number} index
   */
  highlightCell(cell, side, index) {
    const { address, value, liveLines, borrowSources, blameLabels, notes } = this.selection;
    const isSelectedSide = side === this.selection.side;
    const labels = [...(blameLabels[side].get(index) ?? [])];
    const line = /** @type {Element} */ (cell.querySelector(".line"));
    line.classList.toggle("live", isSelectedSide && liveLines.has(index));
    line.classList.toggle("selected", isSelectedSide && index === address.line);
    line.classList.toggle("blamed", labels.length > 0);
    for (const link of line.querySelectorAll(".value")) {
      link.classList.toggle("selected", isSelectedSide && link.textContent === value);
      link.classList.toggle("borrow-source", isSelectedSide && borrowSources.has(link.textContent));
    }
    const costs = (side === AFTER && this.costs.get(index)) || [];
    const isExpanded = (/** @type {Note} */ note) => !address.blamedBy && notes.includes(note);
    // Most allocations are evident from their instructions.
    const needsReason = (/** @type {Note} */ note) => note.kind !== "allocation" || isExpanded(note);
    cell.querySelector(".annotations")?.replaceChildren(
      ...labels.map((label) => createElement("div", "blame-label", ...renderMessage(label))),
      ...costs.filter(needsReason).map((note) => renderNote(this.name, note, isExpanded(note))),
    );
  }

  /**
   * Highlights `selection`. The focused line keeps its position on the screen as annotations above it change.
   * @param {CodeSelection} selection
   */
  highlightSelection(selection) {
    this.selection = selection;
    const anchor = document.activeElement?.closest(".row");
    const anchorTop = anchor?.getBoundingClientRect().top ?? 0;
    this.rows.elements.forEach((element, offset) => {
      this.detail.rows[this.rows.start + offset].forEach((index, side) => {
        if (index !== null) this.highlightCell(element.children[side], side, index);
      });
    });
    if (anchor) getElement("code").scrollTop += anchor.getBoundingClientRect().top - anchorTop;
  }

  /**
   * Scrolls to the selected line, or else to the definition of the selected value unless one of its uses is in view.
   * @returns {HTMLElement | null | undefined} The link that stands for the selection.
   */
  revealSelection() {
    const { address, side } = this.selection;
    const findSelectedValues = (/** @type {Element} */ root) =>
      /** @type {HTMLElement[]} */ ([...root.querySelectorAll(".value.selected")]);
    if (address.line === undefined) {
      const visibleValues = findSelectedValues(getElement("code")).filter(isInView);
      if (address.value === undefined || visibleValues.length) return visibleValues[0];
    }
    const index = address.line ?? findDefinition(this.detail.sides[side]?.lines ?? [], address.value ?? "");
    const cell = this.rows.ensureRendered(this.detail.rows.findIndex((row) => row[side] === index)).children[side];
    revealElement(cell);
    return findSelectedValues(cell)[0] ?? cell.querySelector("a");
  }
}
