// Renders a host's instances, and a plan with its before and after.
import { element, number, plural, quiet } from "./dom.js";

const MOST_ROWS = 200;

const percent = (share) => `${Math.round(100 * share)}%`;
const heading = (text) => element("h2", {}, text);

function table(className, header, rows) {
  const row = (tag) => (cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  const more = rows.length > MOST_ROWS && element("p", {}, quiet(`and ${number(rows.length - MOST_ROWS)} more`));
  return element("div", {}, element("table", { className }, row("th")(header), rows.slice(0, MOST_ROWS).map(row("td"))), more);
}

export function instanceParts(node, instances) {
  const row = ({ instance, name, flavor, vcpus, memory, state, group }) => [name ?? instance, flavor, vcpus, memory, state, group];
  return [
    heading(`${plural(instances.length, "instance")} on ${node}`),
    ...(instances.length ? [table("instances", ["Instance", "Flavor", "vCPUs", "Memory", "State", "Server group"], instances.map(row))] : []),
  ];
}

function bar(share, className) {
  const filled = element("span", { className, style: { width: percent(Math.min(share, 1)) } });
  return element("div", { className: "bar" }, filled);
}

export function planParts({ moves, stuck, before, after, hosts, notes }) {
  const figures = (name, show) => [name, show(before), show(after)];
  const change = ({ host, before, after }) => [
    host,
    [bar(before.memory, "before"), bar(after.memory, "kept")],
    `${percent(before.memory)} → ${percent(after.memory)}`,
    `${before.instances} → ${after.instances}`,
  ];
  const part = (title, className, header, rows) => (rows.length ? [heading(title), table(className, header, rows)] : []);
  return [
    heading(`A plan of ${plural(moves.length, "move")}`),
    ...notes.map((note) => element("p", {}, note)),
    table("summary", ["", "Before", "After"], [
      figures("Hosts in use", (it) => number(it.hosts_in_use)),
      figures("Deviation of memory", (it) => it.deviation.toFixed(3)),
      figures("Fullest host", (it) => percent(it.fullest)),
      figures("Broken server groups", (it) => it.broken_groups.length),
    ]),
    ...part("Cannot leave", "stuck", ["Instance", "Why"], stuck.map(({ instance, name, why, remedies = [] }) => [name ?? instance, [why, ...remedies].join("; ")])),
    ...part("Hosts", "changes", ["Host", "Memory, before and after", "", "Instances"], hosts.map(change)),
    ...part("Moves", "moves", ["Instance", "From", "To", "How"], moves.map((it) => [it.name ?? it.instance, it.from, it.to, it.method])),
  ];
}
