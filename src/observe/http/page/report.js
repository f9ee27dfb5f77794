// Renders the engine's report: the funnel of steps, and the leading hosts' scores.
import { element, number, plural, quiet } from "./dom.js";

const COLOURS = ["#2166ac", "#e08a1e", "#1b9e77", "#9163b6", "#d6608f", "#57b4d9", "#8c8c3a", "#a6643c"];

const cell = (...children) => element("td", {}, ...children);
const figure = (text) => element("td", { className: "number" }, text);
const part = (share, properties) =>
  element("span", { ...properties, style: { ...properties.style, width: `${100 * share}%` } });

export function reportParts(report) {
  return [...funnel(report), ...audits(report), ...scores(report.leaders), ...costs(report.leaders), ...plugins(report)];
}

function costs(leaders) {
  const loss = ({ flavor, instances, of }) => `${number(instances)} of ${number(of)} ${flavor}`;
  const items = leaders.filter((it) => it.costs).map(({ node, costs }) => element("li", {}, `${node}: ${costs.map(loss).join(", ")}`));
  return items.length ? [element("h2", {}, "Room that other flavors would lose"), element("ul", {}, items)] : [];
}

function plugins({ plugins = [] }) {
  const row = ({ name, milliseconds }) => element("tr", {}, cell(name), figure(`${milliseconds.toFixed(1)} ms`));
  return plugins.length ? [element("h2", {}, "Time in Python"), element("table", { className: "plugins" }, plugins.map(row))] : [];
}

function audits({ audits = [] }) {
  const item = ({ name, hosts, of, chosen }) =>
    element("li", {}, `${name} would remove ${number(hosts)} of ${plural(of, "host")}${chosen ? ", the chosen one among them" : ""}`);
  return audits.length ? [element("h2", {}, "In audit mode"), element("ul", {}, audits.map(item))] : [];
}

export function explanationParts({ request, outlook, summary, report, remedies, nearest_misses: misses, host, notes }) {
  const list = (title, items) => (items.length ? [element("h2", {}, title), element("ul", {}, items)] : []);
  const item = (...children) => element("li", {}, ...children);
  const badge = element("span", { className: `badge ${outlook === "fits" ? "placed" : "refused"}` }, outlook.replace("_", " "));
  return [
    element("h2", {}, badge, ` ${request}`),
    element("p", {}, summary),
    ...notes.map((note) => element("p", {}, note)),
    ...reportParts(report),
    ...list("What would help", remedies.map(({ change, host }) => item(change, " ", quiet(`(tried: it then goes to ${host})`)))),
    ...list("Nearest misses", misses.map((miss) => item(account(miss)))),
    ...list("The host that you asked about", host.map((node) => item(account(node)))),
  ];
}

function account({ node, verdicts, standing }) {
  if (standing) return `${node} passes every step, and ranks ${standing.rank} with a weight of ${standing.weight.toFixed(3)}`;
  const describe = ({ step, objection: { cause, shortfall } }) =>
    `${step}: ${cause}${shortfall ? ` (${number(shortfall.available)} of ${number(shortfall.asked)})` : ""}`;
  return `${node} fails ${verdicts.filter(({ objection }) => objection).map(describe).join("; ")}`;
}

function funnel({ hosts, instance_index: index, steps }) {
  if (!steps.length) return [];
  const row = ({ name, before, after, reasons }) =>
    element("tr", {},
      cell(name),
      cell(
        element("div", { className: "bar" },
          part(after / hosts, { className: "kept" }),
          part((before - after) / hosts, { className: "removed" })),
        reasons.length > 0 && element("ul", {}, reasons.map(reason))),
      figure(`${number(before)} → ${number(after)}`));
  return [
    element("h2", {}, "Hosts left by each step ", index > 0 && quiet(`for instance ${index + 1}`)),
    element("table", { className: "funnel" }, steps.map(row)),
  ];
}

function reason({ hosts, cause, permanent, nearest, shortfall }) {
  const miss = shortfall ? `; nearest is ${nearest}, with ${number(shortfall.available)} of ${number(shortfall.asked)}` : "";
  return element("li", {}, `${plural(hosts, "host")}: ${cause} `, quiet(`(${permanent ? "can never fit" : "for now"}${miss})`));
}

function scores(leaders) {
  if (!leaders.length) return [];
  const weighers = [...new Set(leaders.flatMap((leader) => leader.scores.map(({ weigher }) => weigher)))];
  const colour = (weigher) => ({ background: COLOURS[weighers.indexOf(weigher) % COLOURS.length] });
  const longest = Math.max(...leaders.map((leader) => leader.scores.reduce((sum, { score }) => sum + Math.abs(score), 0))) || 1;
  const segment = ({ weigher, score }) =>
    part(Math.abs(score) / longest, {
      className: score < 0 ? "penalty" : "",
      title: `${weigher}: ${score.toFixed(3)}`,
      style: colour(weigher),
    });
  const row = (leader) =>
    element("tr", {},
      cell(leader.node),
      cell(element("div", { className: "bar" }, leader.scores.map(segment))),
      figure(leader.weight.toFixed(3)));
  const key = (weigher) => element("span", {}, element("i", { style: colour(weigher) }), `${weigher} `);
  return [
    element("h2", {}, "Leading hosts ", quiet("by weigher; hatched parts count against")),
    element("table", { className: "scores" }, leaders.map(row)),
    element("p", { className: "key quiet" }, weighers.map(key)),
  ];
}
