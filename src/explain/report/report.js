// The page's entry point: renders the summary and the list of functions, and follows the address.

"use strict";

/** @type {{entry: Entry, code: CodeView, notes: NoteLists, graph: GraphView} | null} The function that is shown. */
let currentView = null;
/** @type {PagedList<Entry>} */
let functionList;

/** The hottest functions first, and then those with the most retains left. Functions that are gone come last. */
const sortedEntries = entries.toSorted(
  (a, b) =>
    b.totalCount - a.totalCount ||
    Number(b.status === "optimized") - Number(a.status === "optimized") ||
    b.retains[AFTER] - a.retains[AFTER],
);

/**
 * Returns an element for a name that may be too long. Such names differ most at their ends, so the start is truncated.
 * @param {string} name
 * @returns {HTMLElement}
 */
function renderTruncatedName(name) {
  return createElement("span", "name", createElement("bdi", "", name));
}

function renderFunctionList() {
  const query = /** @type {HTMLInputElement} */ (getElement("filter")).value.trim().toLowerCase().replace(/^@/, "");
  const matches = sortedEntries.filter((entry) => entry.name.toLowerCase().includes(query));
  functionList = new PagedList(getElement("functions"), matches, (entry) => {
    const { name, status, retains } = entry;
    const change = `${status === "optimized" ? "" : `${status} `}${retains[BEFORE]} → ${retains[AFTER]}`;
    const link = createLink("entry", { function: name }, renderTruncatedName(name), createElement("small", "", change));
    link.classList.toggle("current", entry === currentView?.entry);
    link.title = name;
    return link;
  });
  if (!matches.length && query) getElement("functions").append(createElement("p", "hint", "No function matches."));
  ensureTabStops();
}

function renderSummary() {
  getElement("files").textContent = summary.files.map(removeDirectories).join(" ");
  getElement("files").title = summary.files.join("\n");
  ["Retains", "Releases", "Allocations", "All"].forEach((heading, index) => {
    const change = `${formatNumber(summary.before[index])} → ${formatNumber(summary.after[index])}`;
    getElement("totals").append(createElement("div", "", createElement("dt", "", heading), createElement("dd", "", change)));
  });
  getElement("profile").hidden = !summary.hotLines;
  getElement("profile-warning").hidden = summary.isProfileExact;
  new PagedList(getElement("hot-lines"), summary.hotLines ?? [], ({ target, location, counts, reason }) => {
    const position = renderTruncatedName(removeDirectories(location));
    const link = createLink("item", target, position, ...renderCounts(counts));
    link.title = `${location}, in @${target.function}: ${reason}`;
    return link;
  });
  if (!summary.hotLines?.length) getElement("hot-lines").append(createElement("p", "hint", "The run retained and allocated nothing here."));
}

/** @param {Address} address A result of `parseAddress`. */
function showAddress(address) {
  const entry = /** @type {Entry} */ (findEntry(address.function));
  const detail = getDetail(entry);
  const selection = new CodeSelection(detail, address);
  const createGraph = () => new GraphView(entry.name, detail, selection.side);
  if (currentView?.entry === entry) {
    currentView.code.highlightSelection(selection);
    if (currentView.graph.side !== selection.side) currentView.graph = createGraph();
  } else {
    document.title = `@${entry.name} · rcopt report`;
    getElement("name").textContent = `@${entry.name}`;
    renderRelatedFunctions(entry, detail);
    currentView = { entry, code: new CodeView(entry, detail, selection), notes: new NoteLists(entry, detail), graph: createGraph() };
  }
  renderSelectionPanel(selection);
  currentView.notes.highlightSelection(selection);
  currentView.graph.highlightSelection(selection);
  const selectedLink = currentView.code.revealSelection();
  if (!getElement("code").contains(document.activeElement)) setTabStop(selectedLink);
}

/**
 * Marks the entry of the current function, and the hot line at `address`.
 * @param {Address | null} address
 */
function highlightNavigation(address) {
  document.querySelectorAll("nav .current").forEach((link) => link.classList.remove("current"));
  const index = functionList.items.findIndex((entry) => entry === currentView?.entry);
  const fragment = address && formatAddress(address);
  const hotLine = [...getElement("hot-lines").children].find((link) => fragment && link.getAttribute("href") === fragment);
  for (const link of [index < 0 ? undefined : functionList.ensureRendered(index), hotLine]) {
    if (!link) continue;
    link.classList.add("current");
    setTabStop(link);
    revealElement(link);
  }
}

function followAddress() {
  const hadFocus = document.activeElement !== document.body;
  if (!location.hash && entries.length) {
    history.replaceState(null, "", formatAddress(summary.hottestRetain ?? { function: sortedEntries[0].name }));
  }
  const { address, error } = entries.length ? parseAddress(location.hash) : { address: null, error: "The module defines no function." };
  getElement("notice").replaceChildren(...renderMessage(error ?? ""));
  document.body.classList.toggle("no-function", !address);
  if (address) showAddress(address);
  else currentView = null;
  highlightNavigation(address);
  ensureTabStops();
  // The link that was followed may have been replaced.
  if (hadFocus && document.activeElement === document.body) {
    /** @type {HTMLElement | null} */ (document.querySelector('#code a[tabindex="0"]'))?.focus({ preventScroll: true });
  }
}

function clearSelection() {
  if (currentView) location.hash = formatAddress({ function: currentView.entry.name });
}

/**
 * Handles a link to the current address, which fires no `hashchange`: a value is deselected, and a line is revealed again.
 * @param {MouseEvent} event
 */
function handleClick(event) {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  if (link?.getAttribute("href") !== location.hash || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.matches(".value")) clearSelection();
  else followAddress();
}

renderSummary();
renderFunctionList();
followAddress();
getElement("filter").addEventListener("input", renderFunctionList);
addEventListener("hashchange", followAddress);
addEventListener("click", handleClick);
addEventListener("focusin", ({ target }) => setTabStop(target instanceof Element ? target.closest("a") : null));
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && event.target !== getElement("filter")) clearSelection();
  else handleArrowKey(event);
});
