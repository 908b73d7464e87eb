// Renders notes, and the side panel that lists them.

"use strict";

/** The maximum number of values or functions that one sentence names. */
const MAX_LISTED_NAMES = 12;

/**
 * @param {Child[]} names
 * @returns {Child[]} `names` with commas between them, truncated to `MAX_LISTED_NAMES`.
 */
function joinNames(names) {
  const children = names.slice(0, MAX_LISTED_NAMES).flatMap((name, index) => (index ? [", ", name] : [name]));
  const omittedCount = names.length - MAX_LISTED_NAMES;
  return omittedCount > 0 ? [...children, ` and ${formatNumber(omittedCount)} more`] : children;
}

/**
 * @param {Counts | null | undefined} counts
 * @returns {Child[]}
 */
function renderCounts(counts) {
  return counts ? [createElement("span", "counts", formatCounts(counts))] : [];
}

/**
 * Renders `note` with a link to its line and, if `isExpanded`, one to each line that it blames.
 * @param {string} owner The function that `note` belongs to.
 * @param {Note} note
 * @param {boolean} isExpanded
 * @returns {HTMLElement}
 */
function renderNote(owner, note, isExpanded) {
  const message = createLink("message", getNoteAddress(owner, note), ...renderMessage(note.message));
  const element = createElement("div", `note kind-${note.kind}`, message);
  element.classList.toggle("cost", note.isCost);
  if (!isExpanded) return element;

  const blamedBy = { function: owner, note: getDetail(/** @type {Entry} */ (findEntry(owner))).notes.indexOf(note) };
  for (const { message, location, target, text } of note.evidence) {
    const prefix = target && target.function !== owner ? `@${target.function}, ` : "";
    const children = [createElement("span", "position", prefix, renderLocation(location)), " ", ...renderMessage(message)];
    if (text !== null) children.push(createElement("code", "quoted-line", text));
    element.append(target ? createLink("evidence", { ...target, blamedBy }, ...children) : createElement("span", "evidence", ...children));
  }
  element.append(createElement("small", "", renderLocation(note.location), note.pass ? ` · decided by the pass "${note.pass}"` : ""));
  return element;
}

/**
 * @param {RemoteCost} cost
 * @returns {HTMLElement}
 */
function renderRemoteCost({ kind, message, target, counts }) {
  const position = createElement("span", "position", `in @${target.function}`);
  const link = createLink("message", target, position, " ", ...renderMessage(message), " ", ...renderCounts(counts));
  return createElement("div", `note cost remote kind-${kind}`, link);
}

/**
 * Renders the sentences that link a function to its source function, its versions and its inlined copies.
 * @param {Entry} entry
 * @param {Detail} detail
 */
function renderRelatedFunctions(entry, { derivedFrom, versions, inlinedInto }) {
  const renderSentence = (/** @type {string} */ prefix, /** @type {Address[]} */ targets) => {
    const links = targets.map((target) => createLink("reference", target, `@${target.function}`));
    return links.length ? [`${prefix} `, ...joinNames(links), ". "] : [];
  };
  const toAddress = (/** @type {string} */ name) => ({ function: name });
  getElement("related").replaceChildren(
    ...renderSentence("A specialized version of", derivedFrom === null ? [] : [toAddress(derivedFrom)]),
    ...renderSentence(entry.status === "wrapper" ? "A wrapper; its body is now in" : "Specialized as", versions.map(toAddress)),
    ...renderSentence(entry.status === "inlined" ? "Inlined into" : "Also inlined into", inlinedInto),
    entry.status === "unused" ? "Removed: none of its code is left." : "",
  );
}

/** The lists of a function's remaining costs and of its other notes. */
class NoteLists {
  /**
   * @param {Entry} entry
   * @param {Detail} detail
   */
  constructor(entry, detail) {
    const getTotal = (/** @type {Note} */ note) => note.counts?.reduce((sum, count) => sum + count) ?? 0;
    const ownCosts = detail.notes.filter((note) => note.isCost).sort((a, b) => getTotal(b) - getTotal(a));
    const otherNotes = detail.notes.filter((note) => !note.isCost);
    /** @type {Set<Note | RemoteCost>} */
    this.selected = new Set();

    const renderItem = (/** @type {Note | RemoteCost} */ note) => {
      const isRemote = "target" in note;
      const address = isRemote ? note.target : getNoteAddress(entry.name, note);
      const position = [isRemote ? `in @${note.target.function}, ` : "", renderLocation(note.location)];
      const counts = renderCounts(note.counts);
      const message = createElement("span", "message", ...renderMessage(note.message));
      const link = createLink(`item kind-${note.kind}`, address, message, createElement("small", "", ...position, " ", ...counts));
      link.classList.toggle("current", this.selected.has(note));
      link.title = note.message;
      return link;
    };
    this.costs = new PagedList(getElement("costs"), [...ownCosts, ...detail.remoteCosts], renderItem);
    if (!this.costs.items.length) getElement("costs").append(createElement("p", "hint", "No retain, allocation or copying update is left in its code."));
    new PagedList(getElement("decisions"), otherNotes, renderItem);
    getElement("decision-count").textContent = formatNumber(otherNotes.length);
    getElement("decision-section").hidden = !otherNotes.length;
    getElement("costs").scrollTop = 0;
  }

  /** @param {CodeSelection} selection */
  highlightSelection(selection) {
    this.selected = new Set(selection.notes);
    const { items, elements, start } = this.costs;
    elements.forEach((element, index) => element.classList.toggle("current", this.selected.has(items[start + index])));
    const index = items.findIndex((note) => this.selected.has(note));
    if (index >= 0) revealElement(this.costs.ensureRendered(index));
  }
}

/**
 * Describes the selected value, and renders those selected notes that the code does not show.
 * @param {CodeSelection} selection
 */
function renderSelectionPanel({ address, side, value, liveLines, borrowSources, borrowers, notes, noteOwner }) {
  /** @type {Child[]} */
  const children = [];
  if (value) {
    const renderSentence = (/** @type {string} */ prefix, /** @type {Set<string>} */ names) =>
      names.size ? [` ${prefix} `, ...joinNames([...names].map((name) => createLink("reference", { function: address.function, side, value: name }, name))), "."] : [];
    const lifetime = ` is live on ${formatCount(liveLines.size, "line")} ${side === BEFORE ? "before" : "after"} optimization.`;
    const loans = [...renderSentence("It is borrowed from", borrowSources), ...renderSentence("It is the borrow source of", borrowers)];
    children.push(createElement("p", "", createElement("code", "", value), lifetime, ...loans));
  }
  if (address.blamedBy) children.push(createElement("p", "", ...renderMessage(`This line is blamed by a note in \`@${noteOwner}\`:`)));
  const isInCode = (/** @type {Note} */ note) => note.isCost && note.lines[AFTER] !== null && !address.blamedBy;
  const panelNotes = notes.filter((note) => !isInCode(note)).slice(0, PAGE_SIZE);
  children.push(...panelNotes.map((note) => renderNote(noteOwner, note, true)));
  if (!children.length) children.push(createElement("p", "hint", "Select a value to see its lifetime, its borrow sources and its reasons."));
  getElement("selection").replaceChildren(...children);
}
