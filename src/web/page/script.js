// @ts-check
// Keeps a page current by changing only the nodes that differ, so that scroll, focus and selection stay.
"use strict";

const INTERVAL_MS = 2500;

/** @param {Node} node @returns {string | null} */
function keyOf(node) {
  return node instanceof Element ? node.id || node.getAttribute("data-key") : null;
}

/** @param {Node} node @returns {boolean} */
function isSelected(node) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(node, true);
}

/** @param {Node} old @param {Node} fresh @returns {void} */
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (!isSelected(old)) old.nodeValue = fresh.nodeValue;
    return;
  }
  // Changing the options of an open list would close it.
  if (old instanceof HTMLSelectElement && old === document.activeElement) return;
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  updateChildren(old, fresh);
}

/** Pairs the children by their keys, and those without one by their order. @param {Element} old @param {Element} fresh @returns {void} */
function updateChildren(old, fresh) {
  /** @type {(node: Node) => string} */
  const nameOf = (node) => `${node.nodeName} ${keyOf(node)}`;
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of [...old.childNodes].reverse()) {
    const namesakes = spare.get(nameOf(node)) ?? [];
    namesakes.push(node);
    spare.set(nameOf(node), namesakes);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const match = spare.get(nameOf(node))?.pop();
    if (match) update(match, node);
    return match ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  /** @type {ChildNode | null} */
  let place = old.firstChild;
  for (const node of wanted) {
    // Moving a node would take its selection away, so the ones before it make way.
    while (place && place !== node && node.parentNode === old && isSelected(node)) {
      place = place.nextSibling;
      place?.previousSibling?.remove();
    }
    if (place === node) place = node.nextSibling;
    else old.insertBefore(node, place);
  }
}

/** @returns {Promise<void>} */
async function refresh() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(60_000) });
  // The session has ended.
  if (answer.status === 401) return location.reload();
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  if (!page.querySelector("main#content")) throw new Error("this is not the console's answer");
  const focused = document.activeElement;
  for (const part of ["main", "footer"]) {
    const [old, fresh] = [document.querySelector(part), page.querySelector(part)];
    if (old && fresh) update(old, fresh);
  }
  // An element that has moved has lost the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
  document.title = page.title;
}

/** @returns {Promise<never>} */
async function follow() {
  for (let pause = INTERVAL_MS; ; ) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    const started = performance.now();
    const isStale = await refresh().then(() => false, () => true);
    document.getElementById("stale")?.toggleAttribute("hidden", !isStale);
    // A page that is slow to make is asked for less often.
    pause = Math.min(Math.max(INTERVAL_MS, 4 * (performance.now() - started)), 15_000);
  }
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
  const search = document.getElementById("search");
  if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey && search instanceof HTMLInputElement) {
    event.preventDefault();
    search.focus();
    search.select();
  }
});

if (document.body.hasAttribute("data-live")) follow();
