// Builds and updates elements. Strings become text nodes or attribute values, and are never parsed as HTML.

/** @import { Child } from "../types.d.ts" */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Props */

/** Control characters except tab and line feed, and bidirectional controls. */
const INVISIBLE_CHARACTERS = /[[\p{Cc}\p{Bidi_Control}]--[\t\n]]/gv;

/** @param {string} text */
function escapeInvisible(text) {
  return text.replace(
    INVISIBLE_CHARACTERS,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** @param {Child} child @returns {Node[]} */
function toNodes(child) {
  if (Array.isArray(child)) return child.flatMap(toNodes);
  if (typeof child === "string") return [new Text(escapeInvisible(child))];
  return child ? [child] : [];
}

/** @param {Element} element @param {Props} props @param {Child} children */
function populateElement(element, props, children) {
  for (const [name, value] of Object.entries(props)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  for (const node of toNodes(children)) element.append(node);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Props | string} props The attributes and event handlers, or a string as shorthand for `{ class: props }`.
 * @param {Child[]} children
 */
export function html(tag, props = {}, ...children) {
  const element = document.createElement(tag);
  populateElement(element, typeof props === "string" ? { class: props } : props, children);
  return element;
}

/** @param {keyof SVGElementTagNameMap} tag @param {Props} props @param {Child[]} children */
export function svg(tag, props, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  populateElement(element, props, children);
  return element;
}

/**
 * Updates the children of `parent` to match `children`. Only differences are applied, so the focus, selection and
 * scroll positions survive a refresh. An element is reused only if its tag and `data-key` are unchanged.
 * @param {Element} parent @param {Child[]} children
 */
export function patchChildren(parent, ...children) {
  const [oldNodes, newNodes] = [[...parent.childNodes], toNodes(children)];
  for (const [index, node] of newNodes.entries()) {
    const oldNode = oldNodes[index];
    if (oldNode) patchNode(oldNode, node);
    else parent.append(node);
  }
  for (const oldNode of oldNodes.slice(newNodes.length)) oldNode.remove();
}

/** @param {ChildNode} oldNode @param {Node} newNode */
function patchNode(oldNode, newNode) {
  if (oldNode instanceof Text && newNode instanceof Text) {
    if (oldNode.data !== newNode.data) oldNode.data = newNode.data;
  } else if (
    isHtmlOrSvgElement(oldNode) &&
    isHtmlOrSvgElement(newNode) &&
    oldNode.tagName === newNode.tagName &&
    oldNode.dataset.key === newNode.dataset.key
  ) {
    for (const name of oldNode.getAttributeNames()) {
      if (!newNode.hasAttribute(name)) oldNode.removeAttribute(name);
    }
    for (const { name, value } of newNode.attributes) {
      if (oldNode.getAttribute(name) !== value) oldNode.setAttribute(name, value);
    }
    Object.assign(oldNode, { onclick: newNode.onclick, onkeydown: newNode.onkeydown });
    patchChildren(oldNode, [...newNode.childNodes]);
  } else {
    oldNode.replaceWith(newNode);
  }
}

/** @param {Node} node */
function isHtmlOrSvgElement(node) {
  return node instanceof HTMLElement || node instanceof SVGElement;
}
