// Definitions, uses, lifetimes and borrow sources, computed from a function's printed lines.

"use strict";

/** Matches a value's name, or a string literal, whose contents are not names. */
const NAME_OR_STRING = /(%(?:[\w.$]+|"(?:[^"\\]|\\.)*")|"(?:[^"\\]|\\.)*")/;

/**
 * @param {string} text
 * @returns {{text: string, isValue: boolean}[]}
 */
function tokenizeLine(text) {
  return text.split(NAME_OR_STRING).map((token, index) => ({ text: token, isValue: index % 2 === 1 && token[0] === "%" }));
}

/**
 * @param {Line} line
 * @returns {{definitions: string[], uses: string[]}}
 */
function listValues([text, kind]) {
  const tokens = tokenizeLine(text);
  const end = kind === "code" ? Math.max(tokens.findIndex((token) => token.text.startsWith(" = ")), 0) : tokens.length;
  const [definitions, uses] = [tokens.slice(0, end), tokens.slice(end)].map((range) =>
    range.filter((token) => token.isValue).map((token) => token.text),
  );
  return { definitions, uses };
}

/**
 * @param {Line[]} lines
 * @param {string} value
 * @returns {number} The index of the line that defines `value`, or -1.
 */
function findDefinition(lines, value) {
  return lines.findIndex((line) => line[0].includes(value) && listValues(line).definitions.includes(value));
}

/**
 * @param {Side} side
 * @param {number} block
 * @returns {number} The index after the last line of `block`.
 */
function getBlockEnd({ lines, blocks }, block) {
  return blocks[block + 1]?.[1] ?? lines.length;
}

/**
 * Returns the indices of the lines on every path from the definition of `value` to its uses.
 * @param {Side} side
 * @param {string} value
 * @returns {Set<number>}
 */
function computeLifetime(side, value) {
  const { lines, blocks } = side;
  /** @type {Map<number, number[]>} For the first line of each block, the terminators of its predecessors. */
  const predecessors = new Map(blocks.map(([, firstLine]) => [firstLine, []]));
  blocks.forEach(([, , , edges], block) => {
    for (const [target] of edges) predecessors.get(blocks[target][1])?.push(getBlockEnd(side, block) - 1);
  });
  const definition = findDefinition(lines, value);
  const isUse = (/** @type {number} */ index) => lines[index][0].includes(value) && listValues(lines[index]).uses.includes(value);
  const liveLines = new Set([definition, ...[...lines.keys()].filter(isUse)]);
  for (const index of liveLines) {
    if (index !== definition) (predecessors.get(index) ?? [index - 1]).forEach((previous) => liveLines.add(previous));
  }
  return liveLines;
}

/**
 * Returns the names that are reachable from `start` along `edges`, without `start` itself.
 * @param {string} start
 * @param {string[][]} edges
 * @returns {Set<string>}
 */
function collectReachable(start, edges) {
  /** @type {Map<string, string[]>} */
  const successors = new Map(edges.map(([source]) => [source, []]));
  for (const [source, target] of edges) successors.get(source)?.push(target);
  const reachable = new Set([start]);
  for (const source of reachable) successors.get(source)?.forEach((target) => reachable.add(target));
  reachable.delete(start);
  return reachable;
}
