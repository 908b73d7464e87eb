// Draws a control-flow graph in layers, from the entry down.

"use strict";

/** @typedef {{x: number, y: number, width: number}} Box */

const BOX_HEIGHT = 22;
const LAYER_HEIGHT = 50;
const BOX_GAP = 16;
const MARGIN = 36;
const MAX_LABEL_LENGTH = 14;
const MAX_BLOCK_COUNT = 600;

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 * @returns {SVGElement}
 */
function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * @param {string} name
 * @returns {string}
 */
function truncateLabel(name) {
  return name.length > MAX_LABEL_LENGTH ? `${name.slice(0, MAX_LABEL_LENGTH - 1)}…` : name;
}

/**
 * Puts each block one layer below the lowest block that has a forward edge to it, and near the mean of those blocks.
 * @param {Block[]} blocks
 * @returns {Box[]}
 */
function computeLayout(blocks) {
  const order = [...blocks.keys()].sort((a, b) => blocks[a][2] - blocks[b][2]);
  const depths = blocks.map(() => 0);
  /** @type {number[][]} */
  const predecessors = blocks.map(() => []);
  /** @type {number[][]} */
  const layers = [];
  for (const from of order) {
    (layers[depths[from]] ??= []).push(from);
    for (const [to] of blocks[from][3].filter(([to]) => blocks[to][2] > blocks[from][2])) {
      depths[to] = Math.max(depths[to], depths[from] + 1);
      predecessors[to].push(from);
    }
  }
  const boxes = blocks.map(([name], block) => ({ x: 0, y: depths[block] * LAYER_HEIGHT, width: truncateLabel(name).length * 7 + 14 }));
  const getPredecessorMean = (/** @type {number} */ block) =>
    predecessors[block].reduce((sum, from) => sum + boxes[from].x / predecessors[block].length, 0);
  for (const layer of layers) {
    let right = -Infinity;
    for (const block of layer.sort((a, b) => getPredecessorMean(a) - getPredecessorMean(b))) {
      boxes[block].x = Math.max(getPredecessorMean(block), right + BOX_GAP + boxes[block].width / 2);
      right = boxes[block].x + boxes[block].width / 2;
    }
    const meanOffset = layer.reduce((sum, block) => sum + (boxes[block].x - getPredecessorMean(block)) / layer.length, 0);
    for (const block of layer) boxes[block].x -= meanOffset;
  }
  return boxes;
}

/**
 * A back edge leaves on the right. An edge that skips layers curves to the left, around the blocks between.
 * @param {Box} from
 * @param {Box} to
 * @returns {string}
 */
function routeEdge(from, to) {
  if (to.y <= from.y) {
    const [start, end] = [from.x + from.width / 2, to.x + to.width / 2];
    const outside = Math.max(start, end) + MARGIN;
    return `M${start} ${from.y + 16} C${outside} ${from.y + 30} ${outside} ${to.y - 8} ${end} ${to.y + 6}`;
  }
  const top = from.y + BOX_HEIGHT;
  const bow = to.y - from.y > LAYER_HEIGHT ? 2 * MARGIN : 0;
  return `M${from.x} ${top} C${from.x - bow} ${top + 14} ${to.x - bow} ${to.y - 18} ${to.x} ${to.y}`;
}

/**
 * @param {Block[]} blocks
 * @param {Address} address The function and the side that `blocks` belong to.
 * @returns {SVGElement} The drawing, with one `.block` for each block, in order.
 */
function drawGraph(blocks, address) {
  const boxes = computeLayout(blocks);
  const left = Math.min(...boxes.map((box) => box.x - box.width / 2)) - MARGIN;
  const width = Math.max(...boxes.map((box) => box.x + box.width / 2)) + MARGIN - left;
  const height = Math.max(...boxes.map((box) => box.y)) + BOX_HEIGHT + 16;
  const head = { id: "arrow", markerWidth: 7, markerHeight: 6, refX: 7, refY: 3, orient: "auto" };
  const drawing = createSvgElement("svg", { width, height, viewBox: `${left} -6 ${width} ${height}` });
  drawing.append(createSvgElement("marker", head, createSvgElement("path", { d: "M0 0L7 3L0 6z" })));
  blocks.forEach(([, , , edges], from) => {
    for (const [to, label] of edges) {
      const kind = boxes[to].y <= boxes[from].y ? "edge back" : "edge";
      drawing.append(createSvgElement("path", { class: kind, d: routeEdge(boxes[from], boxes[to]) }, createSvgElement("title", {}, label)));
    }
  });
  boxes.forEach(({ x, y, width }, block) => {
    const name = blocks[block][0];
    const frame = createSvgElement("rect", { x: x - width / 2, y, width, height: BOX_HEIGHT, rx: 4 });
    const link = { class: "block", href: formatAddress({ ...address, line: blocks[block][1] }), tabindex: -1 };
    const label = createSvgElement("text", { x, y: y + 15 }, truncateLabel(name));
    drawing.append(createSvgElement("a", link, frame, label, createSvgElement("title", {}, name)));
  });
  return drawing;
}

/** The graph of one side of a function. */
class GraphView {
  /**
   * @param {string} name
   * @param {Detail} detail
   * @param {number} side
   */
  constructor(name, detail, side) {
    this.side = side;
    this.code = /** @type {Side} */ (detail.sides[side]);
    const [container, blocks] = [getElement("graph"), this.code.blocks];
    getElement("graph-heading").textContent = `Control flow ${side === BEFORE ? "before" : "after"}`;
    if (blocks.length > MAX_BLOCK_COUNT) {
      const message = `${formatNumber(blocks.length)} blocks are too many to draw here; see \`rcopt opt --dot\`.`;
      container.replaceChildren(createElement("p", "hint", ...renderMessage(message)));
    } else {
      container.replaceChildren(drawGraph(blocks, { function: name, side }));
      container.scrollTop = 0;
    }
  }

  /**
   * Highlights the blocks in which the selected value is live, and scrolls to the selected line's block or the first of those.
   * @param {CodeSelection} selection
   */
  highlightSelection({ address, liveLines }) {
    const container = getElement("graph");
    container.querySelectorAll(".block").forEach((node, block) => {
      const [start, end] = [this.code.blocks[block][1], getBlockEnd(this.code, block)];
      let line = start;
      while (line < end && !liveLines.has(line)) line += 1;
      node.classList.toggle("live", line < end);
      node.classList.toggle("selected", address.line !== undefined && start <= address.line && address.line < end);
    });
    const node = container.querySelector(".selected") ?? container.querySelector(".live") ?? container.querySelector(".block");
    if (!node) return;
    revealElement(node);
    const [inner, outer] = [node.getBoundingClientRect(), container.getBoundingClientRect()];
    container.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
  }
}
