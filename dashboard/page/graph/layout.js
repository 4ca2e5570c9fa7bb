// Lays out one connected group of functions from left to right, in layers. Functions take the even columns.
// An edge holds a slot of its own in every column that it crosses, the first for its label, so that no label
// or line is ever under anything else. It knows nothing of the document.

/**
 * @typedef {object} Slot A function, a caller from outside, a label, or a place where an edge passes.
 * @property {string} [id] Of a function, or `OUTSIDE`.
 * @property {number} column
 * @property {number} x Its left side.
 * @property {number} y Its middle.
 * @property {number} width
 * @property {number} height
 * @property {Slot[]} left
 * @property {Slot[]} right
 *
 * @typedef {{ edge: Edge, label: Slot, slots: Slot[], isBack: boolean }} Way `slots` go from left to right.
 */

export const OUTSIDE = "";
export const NODE_HEIGHT = 32;
const LABEL_WIDTH = 54;
const ROW_GAP = 14;
const SWEEPS = 6;

/** @param {Edge} edge */
export const sourceOf = (edge) => edge.from ?? OUTSIDE;

/**
 * Each function's layer, which is after those of all its callers, and the edges that close a cycle.
 * @param {Edge[]} edges
 */
function layers(edges) {
  /** @type {Map<string, "open" | "done">} */
  const visits = new Map();
  /** @type {Set<Edge>} */
  const back = new Set();
  /** @type {string[]} */
  const callersFirst = [];
  const leaving = (/** @type {string} */ id) => edges.filter((edge) => sourceOf(edge) === id);
  const visit = (/** @type {string} */ id) => {
    if (visits.has(id)) return;
    visits.set(id, "open");
    for (const edge of leaving(id)) {
      if (visits.get(edge.to) === "open") back.add(edge);
      else visit(edge.to);
    }
    visits.set(id, "done");
    callersFirst.unshift(id);
  };
  edges.map(sourceOf).sort().forEach(visit);
  const layer = new Map([...visits.keys()].map((id) => [id, 0]));
  for (const edge of callersFirst.flatMap(leaving).filter((edge) => !back.has(edge))) {
    layer.set(edge.to, Math.max(layer.get(edge.to) ?? 0, (layer.get(sourceOf(edge)) ?? 0) + 1));
  }
  return { layer, back };
}

/**
 * The same edges always give the same picture, whatever their rates.
 * @param {Edge[]} edges
 * @param {(id: string) => number} widthOf
 */
export function layOut(edges, widthOf) {
  const { layer, back } = layers(edges);
  /** @type {Slot[][]} */
  const columns = [];
  /** @type {(column: number, width: number, height: number, id?: string) => Slot} */
  const add = (column, width, height, id) => {
    const slot = { id, column, x: 0, y: 0, width, height, left: [], right: [] };
    (columns[column] ??= []).push(slot);
    return slot;
  };
  const nodes = new Map([...layer].map(([id, depth]) => [id, add(2 * depth, widthOf(id), NODE_HEIGHT, id)]));
  /** @type {Way[]} */
  const ways = edges.map((edge) => {
    const isBack = back.has(edge);
    const ends = [sourceOf(edge), edge.to].map((id) => nodes.get(id));
    const [first, last] = /** @type {[Slot, Slot]} */ (isBack ? ends.reverse() : ends);
    const label = add(first.column + 1, LABEL_WIDTH + (edge.errors || first === last ? 16 : 0), edge.errors ? 58 : 34);
    const slots = [first, label];
    for (let column = label.column + 1; column < last.column; column++) slots.push(add(column, 0, 8));
    if (last !== first) slots.push(last);
    slots.reduce((before, slot) => (before.right.push(slot), slot.left.push(before), slot));
    return { edge, label, slots, isBack };
  });
  const height = placeRows(columns);
  return { nodes: [...nodes.values()], ways, height, width: placeColumns(columns) };
}

/**
 * Sweeps to and fro, drawing each slot towards its neighbours. Returns the height.
 * @param {Slot[][]} columns
 */
function placeRows(columns) {
  columns.forEach((column) => spread(column, () => 0));
  for (let sweep = 0; sweep <= SWEEPS; sweep++) {
    const isForward = sweep % 2 === 0;
    for (const column of isForward ? columns : columns.toReversed()) {
      spread(column, (slot) => {
        const pulls = isForward ? slot.left : slot.right;
        return pulls.length ? pulls.reduce((sum, { y }) => sum + y, 0) / pulls.length : slot.y;
      });
    }
  }
  const slots = columns.flat();
  const top = Math.min(...slots.map(({ y, height }) => y - height / 2));
  for (const slot of slots) slot.y = Math.round(slot.y - top);
  return Math.max(...slots.map(({ y, height }) => y + height / 2));
}

/**
 * Puts a column's slots as near to their wishes as they can be without touching: neighbours that would
 * touch move as one block, to the mean of their wishes.
 * @param {Slot[]} column
 * @param {(slot: Slot) => number} wishOf
 */
function spread(column, wishOf) {
  const wishes = column.map((slot) => ({ slot, wish: wishOf(slot) })).sort((a, b) => a.wish - b.wish);
  /** @type {{ slots: Slot[], shift: number }[]} */
  const blocks = [];
  let stacked = 0;
  for (const { slot, wish } of wishes) {
    slot.y = stacked + slot.height / 2;
    stacked += slot.height + ROW_GAP;
    let block = { slots: [slot], shift: wish - slot.y };
    for (let above = blocks.at(-1); above && above.shift > block.shift; above = blocks.at(-1)) {
      const slots = [...above.slots, ...block.slots];
      block = { slots, shift: (above.shift * above.slots.length + block.shift * block.slots.length) / slots.length };
      blocks.pop();
    }
    blocks.push(block);
  }
  for (const { slots, shift } of blocks) for (const slot of slots) slot.y += shift;
}

/**
 * Leaves more room between two columns the further an edge must climb there. Returns the width.
 * @param {Slot[][]} columns
 */
function placeColumns(columns) {
  let x = 0;
  for (const column of columns) {
    const width = Math.max(...column.map((slot) => slot.width));
    for (const slot of column) Object.assign(slot, { x, width: slot.id === OUTSIDE ? slot.width : width });
    const climb = Math.max(0, ...column.flatMap((slot) => slot.right.map(({ y }) => Math.abs(y - slot.y))));
    x += width + 10 + Math.min(70, climb);
  }
  return Math.round(x - 8);
}
