// Nodes are only ever built from text, so no key can become markup. The page's security policy enforces it.

export const byId = id => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

// A column is [heading, class, cell], where cell turns an item into text or a node.
export function table(id, items, whenEmpty, columns) {
  const head = html('tr', {}, ...columns.map(([heading, kind]) => html('th', {class: kind, scope: 'col'}, heading)));
  const rows = items.map(item => html('tr', {}, ...columns.map(([, kind, cell]) => html('td', {class: kind}, cell(item)))));
  if (rows.length === 0) rows.push(html('tr', {}, html('td', {class: 'muted', colspan: columns.length}, whenEmpty)));
  byId(id).replaceChildren(html('thead', {}, head), html('tbody', {}, ...rows));
}
