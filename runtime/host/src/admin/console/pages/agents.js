// The list of agents.

import { ask } from "./host.js";
import { TONES, agentLink, badge, empty, heading, note, number, paging, table } from "./parts.js";
import { choice, field, search } from "./search.js";

const PAGE = 50;
const TIERS = { 1: ["Tier 1 · Verified", "good"], 2: ["Tier 2 · Asserted", "warn"], 3: ["Tier 3 · Experimental", "bad"] };
const STATUSES = { active: "Active", suspended: "Suspended", deprecated: "Deprecated", retired: "Revoked" };
const FIELDS = [
  field("q", "Agent", "Part of a name, or an id"),
  choice("tier", "Trust", { "": "Any", 1: "Tier 1", 2: "Tier 2", 3: "Tier 3" }),
  choice("status", "Status", { "": "Any", ...STATUSES }),
  choice("state", "State", { "": "Any", awake: "Awake", asleep: "Asleep", parked: "Parked" }),
];

export const standing = (agent) => [
  badge(...TIERS[agent.trust_tier]),
  badge(STATUSES[agent.status], TONES[agent.status]),
  agent.parked ? badge("Parked", "bad") : agent.awake ? badge("Awake", "good") : badge("Asleep"),
];

export async function agents(given) {
  return [heading("Agents"), await search("agents", given, FIELDS, results, { asYouType: true })];
}

// The host reads only so much at a time, so a rare match takes several requests.
async function results(filters, isWanted) {
  const found = [];
  let { after } = filters;
  do {
    const page = await ask("agents", { ...filters, after });
    found.push(...page.agents);
    after = page.next;
  } while (after && found.length < PAGE && isWanted());
  const row = (each) => [agentLink(each.agent_id, each.name), each.skills_summary, each.owner, each.kind, ...standing(each)];
  return [
    found.length
      ? [table(["Name", "Description", "Owner", "Kind", "Trust", "Status", "State"], found.map(row)), note(`${number(found.length)} shown`)]
      : empty("No agent matches."),
    paging("agents", filters, "after", after, ["← First", "Next →"]),
  ];
}
