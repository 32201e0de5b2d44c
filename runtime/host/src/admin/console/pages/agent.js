// One agent's identity card, with its lifecycle and its state.

import { standing } from "./agents.js";
import { author, subject } from "./entries.js";
import { ask } from "./host.js";
import { TONES, card, facts, heading, json, link, make, mono, note, number, recordLink, table, time } from "./parts.js";

export async function agent({ id }) {
  const agent = await ask("agent", { id });
  const stated = agent.document;
  const orNone = (value) => String(value ?? "") || "Not stated";
  const identity = facts([
    ["Organization domain", orNone(stated.org_domain)],
    ["Job description", orNone(agent.skills_summary)],
    ["Owner", orNone(agent.owner)],
    ["Owner's id", agent.owner_id !== agent.owner && agent.owner_id],
    ["Activated", time(agent.activated_at)],
    ["Behavioral trust score", orNone(stated.trust_score)],
    ["Verification", orNone([agent.verification_path, stated.trust_explanation].filter(Boolean).join(". "))],
    ["Authority", authority(agent.scope)],
    ["Governance zone", orNone(stated.governance_zone)],
    ["Agent-ID", mono(id)],
    ["Chain", link("chain", { id }, `${number(agent.records)} ${agent.records === 1 ? "record" : "records"}`)],
    ["Activity", make("span.row", {}, link("log", { caller: id }, "Its calls"), link("runs", { agent: id }, "Its runs"))],
  ]);
  const older = agent.events.at(-1).sequence - 1;
  const lifecycle = [
    make("ol.timeline", {}, agent.events.map(event)),
    older > 0 && link("log", { kind: "event", agent: id }, `All events, with ${number(older)} older ones`),
  ];
  return [heading(agent.name, standing(agent)), make("div.columns", {}, card("Identity", identity), card("Lifecycle", lifecycle)), stateOf(id)];
}

// Read only when somebody asks, since each look leaves a record.
function stateOf(id) {
  const rows = [];
  const area = make("div", {});
  const status = make("p.faint", { role: "status" }, "Each look leaves a record in the log.");
  const button = make("button", { name: "state", onclick: () => load() }, "Show state");

  async function load(after) {
    try {
      const page = await ask("state", { id, after });
      if ("typed" in page) rows.push([make("em", {}, "Typed state"), json(page.typed)]);
      rows.push(...page.entries.map(({ key, value }) => [mono(key), json(value)]));
      area.replaceChildren(rows.length ? table(["Key", "Value"], rows) : note("It has no state."));
      Object.assign(button, { hidden: !("next" in page), textContent: "Show more", onclick: () => load(page.next) });
    } catch (error) {
      status.textContent = error.message;
    }
  }

  return make("section", {}, make("h2", {}, "State"), area, make("div.row", {}, button, status));
}

// `knowledge:query` and `knowledge:write` read as "knowledge: query, write".
function authority(scopes) {
  const domains = Map.groupBy(scopes, (scope) => scope.split(":")[0]);
  const action = (scope) => scope.slice(scope.indexOf(":") + 1).replace("*", "everything");
  const lines = [...domains].map(([domain, all]) => make("div", {}, make("strong", {}, `${domain}: `), all.map(action).join(", ")));
  return lines.length ? lines : "None";
}

function event(entry) {
  const { new_status, reason, issued_at, actor } = entry.payload ?? {};
  return make(
    `li.${TONES[new_status] ?? "bad"}`,
    {},
    make("div.row", {}, make("strong", {}, subject(entry)), recordLink(entry.audit_id)),
    reason && make("p", {}, reason),
    issued_at && note(time(issued_at), " · by ", author(entry)),
    actor && note("Claimed, and not checked: ", make("bdi", {}, actor)),
  );
}
