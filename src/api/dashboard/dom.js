// Views describe the page with `h`, and `render` changes only what differs, so focus, selection and
// scrolling outlive a refresh. Strings become text nodes: nothing here parses markup.

/**
 * @typedef {object} Props
 * @property {string} [key] Tells siblings apart when their order changes.
 * @property {Record<string, string>} [css] Set as properties, since the CSP bars the attribute.
 * @property {(event: MouseEvent) => void} [onclick]
 * @property {(event: Event) => void} [oninput]
 * @property {{value?: string, checked?: boolean}} [state] Of an input, which the user changes too.
 *
 * @typedef {Props & Record<string, unknown>} Attributes
 * @typedef {{tag: string, props: Attributes, children: Child[]}} View
 * @typedef {View | string | false | null | undefined} Child
 */

const NOT_ATTRIBUTES = new Set(["key", "css", "onclick", "oninput", "state"]);

/** @type {WeakMap<Node, {identity: string, props: Attributes}>} */
const rendered = new WeakMap();

/**
 * @param {string} selector A tag and its classes, such as `td.number`.
 * @param {Attributes} [props]
 * @param {...(Child | Child[])} children
 * @returns {View}
 */
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return { tag, props: { class: classes.join(" ") || null, ...props }, children: children.flat() };
}

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
export function element(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`index.html lacks #${id}`);
  return found;
}

/**
 * @param {string} id
 * @param {...(Child | Child[])} children
 */
export function render(id, ...children) {
  const selection = getSelection();
  const selected = selection?.type === "Range" ? [selection.anchorNode, selection.focusNode] : [];
  const focused = document.activeElement;
  const place = focused?.closest("[data-keeps-focus]");
  const box = element(id, HTMLElement);
  patchChildren(box, children.flat(), selected);
  // A button that has done its work may go, and the keyboard must not fall back to the page's top.
  if (focused && !focused.isConnected) focus(place instanceof HTMLElement && place.isConnected ? place : box);
}

/** @param {HTMLElement} node */
export function focus(node) {
  if (node.tabIndex < 0) node.tabIndex = -1;
  node.focus({ preventScroll: true });
}

/**
 * @param {HTMLElement} parent
 * @param {Child[]} children
 * @param {(Node | null)[]} selected The two ends of the selection.
 */
function patchChildren(parent, children, selected) {
  const old = new Map([...parent.childNodes].map((node) => [rendered.get(node)?.identity, node]));
  const taken = new Set();
  const nodes = children.flatMap((child, index) => {
    if (!child) return [];
    const { tag, props } = typeof child === "string" ? h("#text") : child;
    let identity = props.key === undefined ? `${tag} at ${index}` : `${tag} of ${props.key}`;
    while (taken.has(identity)) identity += " again";
    taken.add(identity);
    const node = old.get(identity) ?? (tag === "#text" ? new Text() : document.createElement(tag));
    // The log passes the same views each time.
    if (rendered.get(node)?.props === props) return [node];
    if (typeof child === "string") {
      // New text under an end of the selection would collapse it.
      if (node.nodeValue !== child && !selected.includes(node)) node.nodeValue = child;
    } else if (node instanceof HTMLElement) {
      patchProps(node, rendered.get(node)?.props ?? {}, props);
      patchChildren(node, child.children, selected);
    }
    rendered.set(node, { identity, props });
    return [node];
  });
  arrange(parent, nodes, [document.activeElement, ...selected]);
}

/**
 * A node that moves loses focus and selection, so the others move around one that is in use.
 *
 * @param {HTMLElement} parent
 * @param {ChildNode[]} nodes
 * @param {(Node | null)[]} inUse
 */
function arrange(parent, nodes, inUse) {
  const wanted = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || inUse.some((used) => node.contains(used))) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {HTMLElement} node
 * @param {Attributes} before
 * @param {Attributes} after
 */
function patchProps(node, before, after) {
  for (const name of Object.keys({ ...before, ...after })) {
    const value = after[name];
    if (NOT_ATTRIBUTES.has(name) || value === before[name]) continue;
    if (value === null || value === undefined) node.removeAttribute(name);
    else node.setAttribute(name, String(value));
  }
  for (const name of Object.keys({ ...before.css, ...after.css })) {
    const value = after.css?.[name];
    if (value !== before.css?.[name]) node.style.setProperty(name, value ?? null);
  }
  if (before.onclick !== after.onclick) node.onclick = after.onclick ?? null;
  if (before.oninput !== after.oninput) node.oninput = after.oninput ?? null;
  if (after.state) Object.assign(node, after.state);
}
