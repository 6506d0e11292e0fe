// Building and updating elements. Strings only ever become text nodes, so users' text stays text.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path", "rect", "title"]);

/** Make an element such as `h("a.quiet", {href}, "text")`. Whatever is null or false is left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS(SVG, tag)
    : document.createElement(tag);
  const { style = {}, ...attributes } = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  for (const [name, value] of Object.entries(attributes)) {
    if (isGiven(value)) element.setAttribute(name, value);
  }
  element.append(...rest.flat(Infinity).filter(isGiven));
  return element;
}

/** Give an element these children, changing as little as can be: focus and selections survive. */
export function patch(parent, ...children) {
  patchChildren(parent, h("div", children));
}

function isGiven(value) {
  return value != null && value !== false;
}

function patchChildren(element, model) {
  const present = [...element.childNodes];
  const wanted = [...model.childNodes];
  wanted.forEach((child, index) => {
    if (present[index]) patchNode(present[index], child);
    else element.append(child);
  });
  present.slice(wanted.length).forEach((child) => child.remove());
}

function patchNode(node, model) {
  if (node.isEqualNode(model)) return;
  if (node.nodeName !== model.nodeName) node.replaceWith(model);
  else if (node instanceof Text) node.data = model.data;
  else {
    patchAttributes(node, model);
    patchChildren(node, model);
  }
}

function patchAttributes(element, model) {
  for (const name of element.getAttributeNames()) {
    if (!model.hasAttribute(name)) element.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    // The content security policy allows styles only through the object model.
    if (name === "style") element.style.cssText = value;
    else if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
}
