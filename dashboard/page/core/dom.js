// Views are plain objects, which `patch` brings the document in line with. So a refresh keeps the focus, the
// selection and what was typed, and a string can only ever become a text node.

const SVG = "http://www.w3.org/2000/svg";

/** @typedef {{ node: Element | Text, view: View | string }} Drawn */
/** @type {WeakMap<Element, Map<unknown, Drawn>>} */
const drawnIn = new WeakMap();

/**
 * `h("a.quiet", { href }, "text")`. The properties may be left out. They are attributes, but for `key`,
 * `style` (an object), `drawn` (called with the element after each patch) and event handlers.
 * @param {string} selector
 * @param {...(Content | Record<string, unknown>)} rest
 * @returns {View}
 */
export function h(selector, ...rest) {
  const [tag = "div", ...classes] = selector.split(".");
  const first = rest[0];
  const hasProps = typeof first === "object" && first !== null && !Array.isArray(first) && !("tag" in first);
  const props = /** @type {Record<string, unknown>} */ (hasProps ? { ...first } : {});
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { tag, props, children: flatten(/** @type {Content[]} */ (rest.slice(hasProps ? 1 : 0))) };
}

/**
 * What is absent keeps its place, so that its siblings keep theirs.
 * @param {Content} content
 * @returns {View["children"]}
 */
function flatten(content) {
  if (Array.isArray(content)) return content.flatMap(flatten);
  return [typeof content === "number" ? String(content) : content || null];
}

/**
 * @param {Element} parent
 * @param {Content} content
 */
export function patch(parent, content) {
  const before = drawnIn.get(parent) ?? new Map();
  /** @type {Map<unknown, Drawn>} */
  const after = new Map();
  /** @type {(View | string | undefined)[]} */
  const earlierViews = [];
  flatten(content).forEach((view, index) => {
    if (view === null) return;
    const wanted = typeof view === "string" ? `text ${index}` : `${view.tag} ${view.props.key ?? `#${index}`}`;
    const key = after.has(wanted) ? index : wanted;
    const earlier = typeof key === "string" ? before.get(key) : undefined;
    if (earlier) before.delete(key);
    after.set(key, { node: earlier?.node ?? create(parent, view), view });
    earlierViews.push(earlier?.view);
  });
  for (const { node } of before.values()) node.remove();
  drawnIn.set(parent, after);

  let next = parent.firstChild;
  [...after.values()].forEach(({ node, view }, index) => {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    const earlier = earlierViews[index];
    if (typeof view !== "string") update(/** @type {HTMLElement} */ (node), view, earlier);
    else if (view !== earlier) node.nodeValue = view;
  });
}

/**
 * @param {Element} parent
 * @param {View | string} view
 */
function create(parent, view) {
  if (typeof view === "string") return document.createTextNode("");
  const isSvg = view.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag);
}

/**
 * @param {HTMLElement} element
 * @param {View} view
 * @param {View | string | undefined} earlier
 */
function update(element, view, earlier) {
  // A view that is kept between draws, as a log's line is, costs nothing.
  if (view === earlier) return;
  const old = typeof earlier === "object" ? earlier.props : {};
  for (const name of Object.keys({ ...old, ...view.props })) {
    const value = view.props[name];
    if (value === old[name] || name === "key" || name === "drawn") continue;
    if (name.startsWith("on")) Reflect.set(element, name, value ?? null);
    else if (name === "style") restyle(element, value ?? {});
    else if (value == null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  patch(element, view.children);
  if (typeof view.props.drawn === "function") view.props.drawn(element, !earlier);
}

/**
 * The page's policy forbids the `style` attribute, but not this.
 * @param {HTMLElement} element
 * @param {object} style
 */
function restyle(element, style) {
  for (const name of [...element.style]) if (!(name in style)) element.style.removeProperty(name);
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, String(value));
}
