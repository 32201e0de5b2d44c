// The list of agents, and one agent's identity card with its lifecycle.

import { TONES, ask, badge, facts, heading, json, link, make, number, table, tableRow, time, trace } from "./parts.js";

const PAGE = 50;
const TIERS = { 1: ["Tier 1 · Verified", "good"], 2: ["Tier 2 · Asserted", "warn"], 3: ["Tier 3 · Experimental", "bad"] };
const STATUSES = { active: "Active", suspended: "Suspended", deprecated: "Deprecated", retired: "Revoked" };
const EVENTS = {
  "agent-genesis-issued": "Issued",
  "agent-lifecycle-suspended": "Suspended",
  "agent-lifecycle-reinstated": "Reinstated",
  "agent-lifecycle-deprecated": "Deprecated",
  "agent-genesis-revoked": "Revoked",
  rcns_propose_accepted: "Given a contract",
  rcns_revoke: "Contract revoked",
  rcns_release: "Contract released",
};

const tier = (agent) => badge(...TIERS[agent.trust_tier]);
const status = (agent) => badge(STATUSES[agent.status], TONES[agent.status]);
const state = (agent) => (agent.parked ? badge("Parked", "bad") : agent.awake ? badge("Awake", "good") : badge("Asleep"));

function choice(name, onchange, choices) {
  const options = Object.entries(choices).map(([value, text]) => make("option", { value }, text));
  return make("select", { name, ariaLabel: name, onchange }, make("option", { value: "" }, `Any ${name}`), options);
}

export async function agents() {
  const rows = make("tbody", {});
  const note = make("p.faint", { role: "status" });
  const more = make("button", { hidden: true }, "Show more");
    const anew = () => load();
  const filters = make(
    "form.row",
    { onsubmit: (event) => event.preventDefault() },
    make("input", { name: "q", type: "search", placeholder: "Part of a name, or an Agent-ID", ariaLabel: "Search", oninput: anew }),
    choice("tier", anew, { 1: "Tier 1", 2: "Tier 2", 3: "Tier 3" }),
    choice("status", anew, STATUSES),
    choice("state", anew, { awake: "Awake", asleep: "Asleep", parked: "Parked" }),
  );
  let latest = 0;

  // The host reads only so much at a time, so a rare match takes several requests.
  async function load(after) {
    const turn = ++latest;
    let found = 0;
    [note.textContent, more.hidden] = ["Searching…", true];
    try {
      do {
        const page = await ask("agents", { ...Object.fromEntries(new FormData(filters)), after });
        if (turn !== latest) return;
        if (!after) rows.replaceChildren();
        for (const each of page.agents) {
          rows.append(tableRow([link(`agent/${each.agent_id}`, each.name), each.skills_summary, each.kind, tier(each), status(each), state(each)]));
        }
        [found, after] = [found + page.agents.length, page.next];
      } while (after && found < PAGE);
      const count = rows.children.length;
      note.textContent = count ? `${number(count)} shown` : "No agent matches.";
      Object.assign(more, { hidden: !after, onclick: () => load(after) });
    } catch (error) {
      note.textContent = error.message;
    }
  }

  await load();
  return [heading("Agents"), filters, table(["Name", "Description", "Kind", "Trust", "Status", "State"], rows), make("div.row", {}, more, note)];
}

export async function agent(_host, id) {
  const card = await ask("agent", { id });
  const stated = card.document;
  const text = (value) => (value == null ? null : String(value));
  const identity = facts([
    ["Organization domain", text(stated.org_domain)],
    ["Job description", card.skills_summary || null],
    ["Principal", text(stated.principal ?? card.owner_id)],
    ["Activated", time(card.activated_at)],
    ["Behavioral trust score", text(stated.trust_score)],
    ["Verification", [card.verification_path, stated.trust_explanation].filter(Boolean).join(". ")],
    ["Authority", authority(card.scope)],
    ["Governance zone", text(stated.governance_zone)],
    ["Agent-ID", make("span.mono", {}, card.agent_id)],
    ["Chain", link(`chain/${card.agent_id}`, `${number(card.records)} ${card.records === 1 ? "record" : "records"}`)],
  ]);
  const older = card.events.at(-1).payload.sequence - 1;
  return [
    heading(card.name, tier(card), status(card), state(card)),
    make(
      "div.columns",
      {},
      make("section.card", {}, make("h2", {}, "Identity"), identity),
      make(
        "section.card",
        {},
        make("h2", {}, "Lifecycle"),
        make("ol.timeline", {}, card.events.map(event)),
        older > 0 && make("p.faint", {}, `INSPECT has the ${number(older)} older events.`),
      ),
    ),
    stateOf(card.agent_id),
  ];
}

// Read only when somebody asks, since each look leaves a record.
function stateOf(id) {
  const rows = make("tbody", {});
  const shown = Object.assign(table(["Key", "Value"], rows), { hidden: true });
  const note = make("p.faint", { role: "status" }, "Each look leaves a record in the log.");
  const button = make("button", { name: "state", onclick: () => load() }, "Show state");

  async function load(after) {
    try {
      const page = await ask("state", { id, after });
      if ("typed" in page) rows.append(tableRow([make("em", {}, "Typed state"), json(page.typed)]));
      rows.append(...page.entries.map(({ key, value }) => tableRow([make("span.mono", {}, key), json(value)])));
      shown.hidden = rows.children.length === 0;
      if (shown.hidden) note.textContent = "It has no state.";
      Object.assign(button, { hidden: !("next" in page), textContent: "Show more", onclick: () => load(page.next) });
    } catch (error) {
      note.textContent = error.message;
    }
  }

  return make("section", {}, make("h2", {}, "State"), shown, make("div.row", {}, button, note));
}

// `knowledge:query` and `knowledge:write` read as "knowledge: query, write".
function authority(scopes) {
  const domains = Map.groupBy(scopes, (scope) => scope.split(":")[0]);
  const action = (scope) => scope.slice(scope.indexOf(":") + 1).replace("*", "everything");
  const lines = [...domains].map(([domain, all]) => make("div", {}, make("strong", {}, `${domain}: `), all.map(action).join(", ")));
  return lines.length ? lines : "None";
}

function event({ audit_id, payload }) {
  return make(
    `li.${TONES[payload.new_status]}`,
    {},
    make("div.row", {}, make("strong", {}, EVENTS[payload.event_type] ?? payload.event_type), trace(audit_id)),
    payload.reason && make("p", {}, payload.reason),
    make("p.faint", {}, time(payload.issued_at), payload.actor && " · ", payload.actor && make("bdi", {}, payload.actor)),
  );
}
