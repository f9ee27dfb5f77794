// Fetches what the page shows, and handles its forms.
import { byId, element, plural, quiet } from "./dom.js";
import { showFleet } from "./fleet.js";
import { instanceParts, planParts } from "./plan.js";
import { explanationParts, reportParts } from "./report.js";

const POLL_MS = 3000;
const MOST_HOSTS = 10;

// This worker's own decisions come at once. All workers' records take a moment longer.
let [own, recorded] = [[], []];
let chosen = null;
let lastShown = null;

async function fetchJson(path, body) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${sessionStorage.token ?? ""}` };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  byId("login").hidden = response.status !== 401;
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function showStatus(className, text) {
  Object.assign(byId("status"), { className: `badge ${className}`, textContent: text });
}

async function update() {
  try {
    const { ready, mode, why } = await (await fetch("readyz")).json();
    showFleet(await fetchJson("page/fleet"));
    own = await fetchJson("page/decisions");
    showDecisions();
    showStatus(ready ? "ready" : "failed", ready ? `ready, ${mode}` : why);
    if (ready) recorded = await fetchJson("page/history");
    showDecisions();
  } catch (error) {
    showStatus("failed", error instanceof TypeError ? "the worker does not answer" : error.message);
  }
}

function showDecisions() {
  const row = (decision) => {
    const { at, worker, outcome, flavor, count, hosts, why, milliseconds } = decision;
    const choose = () => showDecision(decision);
    return element("tr", { tabIndex: 0, ariaSelected: at === chosen, onclick: choose, onkeydown: (event) => event.key === "Enter" && choose() },
      element("td", {}, new Date(at).toLocaleTimeString("en-GB")),
      element("td", {}, worker),
      element("td", { className: outcome }, outcome),
      element("td", {}, count > 1 ? `${count} × ${flavor}` : flavor),
      element("td", {}, why ?? hosts.join(", ")),
      element("td", { className: "number" }, milliseconds.toFixed(1)));
  };
  const byKey = new Map([...recorded, ...own].map((it) => [`${it.at} ${it.request_id}`, it]));
  const decisions = [...byKey.values()].sort((a, b) => (a.at < b.at ? 1 : -1));
  const shown = decisions.filter(({ outcome }) => outcome !== "placed" || !byId("unplaced").checked);
  // Rows that are made anew lose the keyboard's focus, and a click that is under way.
  const state = JSON.stringify([chosen, shown.map((it) => it.at)]);
  if (state === lastShown) return;
  lastShown = state;
  const none = element("tr", {}, element("td", { colSpan: 6 }, quiet("None yet.")));
  byId("decisions").replaceChildren(...(shown.length ? shown.map(row) : [none]));
}

function showDecision({ at, request_id: requestId, outcome, flavor, count, instance, hosts, why, report }) {
  chosen = at;
  showDecisions();
  byId("report").replaceChildren(
    element("h2", {}, element("span", { className: `badge ${outcome}` }, outcome), ` ${plural(count, "instance")} of ${flavor}`),
    element("p", { className: "quiet" }, requestId, instance && ` · instance ${instance}`),
    element("p", {}, why ?? `On ${hosts.slice(0, MOST_HOSTS).join(", ")}${count > MOST_HOSTS ? " and more" : ""}`),
    ...reportParts(report));
}

function readForm(form) {
  const given = [...new FormData(form)].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value);
  const { host, instance, vcpus, count, extra_specs: specs = "", ...order } = Object.fromEntries(given);
  const pair = (line) => line.split(/=(.*)/, 2).map((half) => half.trim()).concat("").slice(0, 2);
  order.extra_specs = Object.fromEntries(specs.split("\n").filter((line) => line.trim()).map(pair));
  if (vcpus) order.vcpus = Number(vcpus);
  if (count) order.count = Number(count);
  return { order, instance, host };
}

async function ask(path, body, toParts) {
  chosen = null;
  showDecisions();
  byId("report").replaceChildren(quiet("Working it out…"));
  try {
    byId("report").replaceChildren(...toParts(await fetchJson(path, body)));
  } catch (error) {
    byId("report").replaceChildren(element("p", { className: "failed" }, error.message));
  }
}

byId("explain").onsubmit = (event) => {
  event.preventDefault();
  ask("page/explain", readForm(event.target), explanationParts);
};

byId("plan").onsubmit = (event) => {
  event.preventDefault();
  const { goal, hosts, max_moves: most } = Object.fromEntries(new FormData(event.target));
  ask("page/plan", { goal, hosts: hosts.split(/[\s,]+/).filter(Boolean), max_moves: Number(most || 1000) }, planParts);
};

byId("zones").addEventListener("choose", ({ detail: node }) => {
  byId("explain").elements.host.value = byId("plan").elements.hosts.value = node;
  ask("page/instances", { node }, (instances) => instanceParts(node, instances));
});

byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = event.target.elements.token.value.trim();
  event.target.reset();
  update();
};

byId("unplaced").onchange = showDecisions;

await update();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  if (!document.hidden) await update();
}
