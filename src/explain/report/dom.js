// Element construction, pagination and keyboard navigation. Every string is inserted as text, never as markup.

"use strict";

/** @typedef {Node | string} Child */

/** The number of items that a `PagedList` renders at once. */
const PAGE_SIZE = 400;

const getElement = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const removeDirectories = (/** @type {string} */ location) => location.replace(/^.*[/\\]/, "");
const formatNumber = (/** @type {number} */ count) => count.toLocaleString("en");
const formatCount = (/** @type {number} */ count, /** @type {string} */ singular, plural = `${singular}s`) =>
  `${formatNumber(count)} ${count === 1 ? singular : plural}`;

/**
 * @param {Counts} counts
 * @returns {string} The nonzero counts, as in "3 retains, 1 copy".
 */
function formatCounts(counts) {
  const [retains, allocations, copies] = counts;
  const parts = [formatCount(retains, "retain"), formatCount(allocations, "allocation"), formatCount(copies, "copy", "copies")];
  return parts.filter((_, index) => counts[index] > 0).join(", ");
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {Child[]} children
 * @returns {HTMLElement}
 */
function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/**
 * Renders a source location without its directories, which only the tooltip shows.
 * @param {string} location
 * @returns {HTMLElement}
 */
function renderLocation(location) {
  const element = createElement("span", "location", removeDirectories(location));
  element.title = location;
  return element;
}

/**
 * @param {string} message A sentence with code between backquotes.
 * @returns {Child[]}
 */
function renderMessage(message) {
  return message.split("`").map((part, index) => (index % 2 ? createElement("code", "", part) : part));
}

/**
 * Renders a contiguous range of `items`, with a button at each end that extends the range.
 * @template T
 */
class PagedList {
  /**
   * @param {HTMLElement} container Its children are replaced.
   * @param {T[]} items
   * @param {(item: T) => HTMLElement} renderItem
   */
  constructor(container, items, renderItem) {
    this.container = container;
    this.items = items;
    this.renderItem = renderItem;
    this.start = 0;
    /** @type {HTMLElement[]} The rendered items, from the index `start`. */
    this.elements = [];
    this.previousButton = createElement("button", "more");
    this.nextButton = createElement("button", "more");
    this.previousButton.addEventListener("click", () => this.prependPage());
    this.nextButton.addEventListener("click", () => this.appendPage());
    this.renderFrom(0);
  }

  /** @param {number} start */
  renderFrom(start) {
    this.start = start;
    this.elements = [];
    this.container.replaceChildren(this.previousButton, this.nextButton);
    this.appendPage();
  }

  appendPage() {
    const end = this.start + this.elements.length;
    const page = this.items.slice(end, end + PAGE_SIZE).map(this.renderItem);
    this.nextButton.before(...page);
    this.elements.push(...page);
    this.updateButtons();
  }

  prependPage() {
    const start = Math.max(this.start - PAGE_SIZE, 0);
    const page = this.items.slice(start, this.start).map(this.renderItem);
    this.previousButton.after(...page);
    this.elements.unshift(...page);
    this.start = start;
    this.updateButtons();
    page.at(-1)?.scrollIntoView({ block: "center" });
  }

  updateButtons() {
    const followingCount = this.items.length - this.start - this.elements.length;
    this.previousButton.textContent = `Show previous (${formatNumber(this.start)} hidden)`;
    this.previousButton.hidden = this.start === 0;
    this.nextButton.textContent = `Show next (${formatNumber(followingCount)} hidden)`;
    this.nextButton.hidden = followingCount === 0;
  }

  /**
   * Returns the element of the item at `index`. If that is not rendered, the range is moved to surround it.
   * @param {number} index
   * @returns {HTMLElement}
   */
  ensureRendered(index) {
    if (!this.elements[index - this.start]) this.renderFrom(Math.max(index - PAGE_SIZE / 2, 0));
    return this.elements[index - this.start];
  }
}

/**
 * @param {Element} element
 * @returns {boolean} Whether all of `element` is within the visible part of the `.scroller` that contains it.
 */
function isInView(element) {
  const [inner, outer] = [element, element.closest(".scroller") ?? document.body].map((it) => it.getBoundingClientRect());
  return inner.top >= outer.top && inner.bottom <= outer.bottom;
}

/**
 * Centers `element` in the `.scroller` that contains it, unless it is in view. No other ancestor is scrolled.
 * @param {Element} element
 */
function revealElement(element) {
  const scroller = element.closest(".scroller");
  if (!scroller || isInView(element)) return;
  const [inner, outer] = [element.getBoundingClientRect(), scroller.getBoundingClientRect()];
  scroller.scrollTop += inner.top - outer.top - Math.max(outer.height - inner.height, 0) / 2;
}

/**
 * Makes `link` the only link of its `.scroller` that the Tab key stops at.
 * @param {Element | null | undefined} link
 */
function setTabStop(link) {
  link?.closest(".scroller")?.querySelector('a[tabindex="0"]')?.setAttribute("tabindex", "-1");
  link?.setAttribute("tabindex", "0");
}

/** Gives each `.scroller` that has links, but no tab stop, one at its first link. */
function ensureTabStops() {
  for (const scroller of document.querySelectorAll(".scroller")) {
    if (!scroller.querySelector('a[tabindex="0"]')) setTabStop(scroller.querySelector("a"));
  }
}

/**
 * Moves the focus among the links of a `.scroller`. In the code, Up and Down go to another line of the same column.
 * @param {KeyboardEvent} event
 */
function handleArrowKey(event) {
  const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
  const focused = document.activeElement;
  const scroller = focused?.closest(".scroller");
  if (!step || !scroller || !focused?.matches("a") || event.altKey || event.ctrlKey || event.metaKey) return;
  const links = [...scroller.querySelectorAll("a")];
  const cell = event.key === "ArrowUp" || event.key === "ArrowDown" ? focused.closest(".cell") : null;
  const isDestination = (/** @type {Element} */ link) =>
    !cell || (!cell.contains(link) && link.closest(".cell")?.className === cell.className);
  let index = links.findIndex((link) => link === focused) + step;
  while (links[index] && !isDestination(links[index])) index += step;
  links[index]?.focus();
  event.preventDefault();
}
