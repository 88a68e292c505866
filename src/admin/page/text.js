// Elements and numbers. Strings only ever become text nodes.

const $ = (selector) => document.querySelector(selector);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const SVG_TAGS = new Set(["svg", "g", "path", "rect", "text", "title"]);

/** `el("p.quiet", {title: "…"}, "text", child)`. The attributes may be left out. */
function el(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...content.flat().filter(Boolean));
  return node;
}

/** Gives `parent` these children by changing only what differs, so selection and focus survive. */
function show(parent, children) {
  children = children.filter(Boolean);
  children.forEach((next, index) => {
    const node = parent.childNodes[index];
    if (!node) return parent.append(next);
    if (node.nodeName !== next.nodeName) return node.replaceWith(next);
    if (node.isEqualNode(next)) return;
    if (node.nodeType === Node.TEXT_NODE) return void (node.data = next.data);
    for (const name of node.getAttributeNames()) if (!next.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of next.attributes) node.setAttribute(name, value);
    show(node, [...next.childNodes]);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

/** Our own sentences, with code in backticks. */
const prose = (text) => text.split("`").map((piece, index) => (index % 2 ? el("code", piece) : piece));

/** A bar of `[tone, amount]` parts. */
function bar(parts, whole, label) {
  let x = 0;
  const rects = parts.map(([tone, amount]) => {
    const width = (100 * amount) / whole;
    x += width;
    return el(`rect.${tone}`, { x: x - width, width, height: 1 });
  });
  return el("svg.bar", { viewBox: "0 0 100 1", preserveAspectRatio: "none", role: "img" }, el("title", label), rects);
}

/** A formatter that picks the largest of `[size, unit, from]` that fits. */
const scaled = (units) => (value) => {
  if (value == null) return "–";
  const [size, unit] = units.findLast(([size, , from = size]) => value >= from * 0.9995) ?? units[0];
  const number = value / size;
  return (number >= 100 ? Math.round(number) : Number(number.toPrecision(number < 1 ? 2 : 3))) + unit;
};
const count = scaled([[1, ""], [1e3, "k"], [1e6, "M"], [1e9, "G"]]);
const bytes = scaled([[1, " B"], [2 ** 10, " KiB"], [2 ** 20, " MiB"], [2 ** 30, " GiB"], [2 ** 40, " TiB"]]);
const duration = scaled([[1e-6, " µs"], [1e-3, " ms"], [1, " s"], [60, " min", 600], [3600, " h", 7200], [86400, " d", 172800]]);
const percent = (share) => (share == null ? "–" : `${Number((100 * share).toFixed(1))}%`);
const ratio = (part, whole) => (whole > 0 ? Math.min(1, part / whole) : null);

/** The router's other routes are beside this page, with or without a slash after its address. */
const address = (route) => `${location.origin}${location.pathname.replace(/\/+$/, "")}/${route}`;
