// The heat map: a canvas for each zone, since tens of thousands of elements would be slow.
import { byId, element, plural, quiet } from "./dom.js";

const EMPTY = [214, 230, 245];
const FULL = [11, 60, 120];
const OUT_OF_SERVICE = { disabled: "#e8b54a", down: "#d6402e" };
// The area that all tiles share, and the bounds on a tile's side, in pixels.
const AREA = 300_000;
const SIDE = { least: 3, most: 24 };

let zones = [];

export function showFleet(tilesByZone) {
  const toNode = ([name, state, memory, vcpu, disk, guests]) => ({ name, state, memory, vcpu, disk, guests });
  zones = Object.entries(tilesByZone).map(([name, tiles]) => ({ name, nodes: tiles.map(toNode) }));
  const nodes = zones.flatMap((zone) => zone.nodes);
  const guests = nodes.reduce((sum, node) => sum + node.guests, 0);
  byId("summary").textContent = [plural(nodes.length, "node"), plural(zones.length, "zone"), plural(guests, "guest")].join(" · ");
  draw();
}

function draw() {
  const total = zones.reduce((sum, zone) => sum + zone.nodes.length, 0);
  const side = Math.max(SIDE.least, Math.min(SIDE.most, Math.floor(Math.sqrt(AREA / total))));
  const measure = byId("measure").value;
  const boxes = zones.map(({ name, nodes }) => {
    const mean = Math.round(nodes.reduce((sum, node) => sum + node[measure], 0) / nodes.length);
    return element("div", {}, element("h3", {}, `${name} `, quiet(`${plural(nodes.length, "node")}, ${mean}% on average`)));
  });
  byId("zones").replaceChildren(...boxes);
  const widths = boxes.map((box) => box.clientWidth);
  const sought = byId("search").value.trim().toLowerCase();
  const matches = (node) => node.name.toLowerCase().includes(sought);
  zones.forEach((zone, index) => boxes[index].append(paint(zone, widths[index], side, measure, matches)));
  if (sought) {
    const found = zones.flatMap((zone) => zone.nodes.filter(matches));
    byId("node").textContent = found.length === 1 ? describe(found[0]) : `${plural(found.length, "node")} found`;
  }
}

function paint({ name, nodes }, width, side, measure, matches) {
  const columns = Math.max(1, Math.floor(width / side));
  const [right, bottom] = [columns * side, Math.ceil(nodes.length / columns) * side];
  const canvas = element("canvas", {
    width: right * devicePixelRatio,
    height: bottom * devicePixelRatio,
    style: { width: `${right}px`, height: `${bottom}px` },
    role: "img",
    ariaLabel: `The nodes of ${name}`,
  });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const filled = side - (side > 10 ? 2 : 1);
  nodes.forEach((node, index) => {
    const share = Math.min(node[measure], 100) / 100;
    pen.fillStyle = OUT_OF_SERVICE[node.state] ?? `rgb(${EMPTY.map((low, at) => low + (FULL[at] - low) * share)})`;
    pen.globalAlpha = matches(node) ? 1 : 0.12;
    pen.fillRect((index % columns) * side, Math.floor(index / columns) * side, filled, filled);
  });
  const withNode = (action) => (event) => {
    const node = nodes[Math.floor(event.offsetY / side) * columns + Math.floor(event.offsetX / side)];
    if (node) action(node);
  };
  canvas.onmousemove = withNode((node) => (byId("node").textContent = describe(node)));
  canvas.onclick = withNode((node) => canvas.dispatchEvent(new CustomEvent("choose", { bubbles: true, detail: node.name })));
  return canvas;
}

function describe({ name, state, memory, vcpu, disk, guests }) {
  return `${name} is ${state}: ${plural(guests, "guest")}, memory ${memory}%, vCPU ${vcpu}%, disk ${disk}%`;
}

byId("measure").onchange = byId("search").oninput = window.onresize = draw;
