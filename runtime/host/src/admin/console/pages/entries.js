// How every page puts a record or an event into words.

import { agentLink, badge, make, mono } from "./parts.js";

const CHECKS = { signature: "Signed", link: "Linked", log: "In log" };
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

export const named = (entry, id) => agentLink(id, entry.names[id]);
export const outcome = (status) => status && badge(String(status), status >= 500 ? "bad" : status >= 400 || status === 262 ? "warn" : null);

export function checks(entry) {
  if (!entry.checks) return null;
  const mark = ([check, text]) => (entry.checks[check] ? badge(`✓ ${text}`, "good") : badge(`✗ Not ${text.toLowerCase()}`, "bad"));
  return make("span.marks", {}, Object.entries(CHECKS).map(mark));
}

// What was asked, or what happened.
export function subject({ payload, names, is_archived }) {
  if (!payload) return is_archived ? "Archived" : "Cannot be read";
  const { event_type: type, method, path, decision, step } = payload;
  if (type) return EVENTS[type] ?? type[0].toUpperCase() + type.slice(1).replaceAll("-", " ");
  const readable = (text) => (text ?? "").replace(/\b[0-9a-f]{64}\b/g, (id) => names[id] ?? id);
  if (step?.kind) return mono(`step ${step.number}: ${step.kind} ${readable(step.name)}`.trim());
  if (!method) return payload.statement ?? "An unreadable request";
  const remark = decision ?? (payload.run_records && "the run's result");
  return make("bdi.mono", { title: path ?? "" }, `${method} ${readable(path)}`, remark ? ` (${remark})` : null);
}

export function caller(entry) {
  if (!entry.payload) return null;
  const { caller_agent_id: id, caller_key: key, caller_proof: proof } = entry.payload;
  if (!id) return key ? make("span.mono", { title: key }, `key ${key.slice(0, 12)}`) : "anonymous";
  return [named(entry, id), proof?.includes("unproven") && " (unproven)"];
}

// Who is proven to have made an event. Its `actor` is only what the request claimed.
export function author(entry) {
  if (!entry.payload?.authorized_by) return null;
  const [kind, who] = entry.payload.authorized_by.split(":");
  if (kind === "agent") return named(entry, who);
  if (kind === "admin") return ["the administrator ", agentLink(...who.split("/").toReversed())];
  if (kind === "key") return ["the registrar key ", make("span.mono", { title: who }, who.slice(0, 12))];
  return { host: "the host", unproven: badge("an unproven caller", "warn") }[kind] ?? entry.payload.authorized_by;
}
