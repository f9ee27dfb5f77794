// Strings become text nodes, never markup: names and reasons can hold what a tenant typed.
export function element(tag, properties, ...children) {
  const { style, ...others } = properties;
  const node = Object.assign(document.createElement(tag), others);
  Object.assign(node.style, style);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export const byId = (id) => document.getElementById(id);
export const quiet = (text) => element("span", { className: "quiet" }, text);
export const number = (value) => value.toLocaleString("en");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
