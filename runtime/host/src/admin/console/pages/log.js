// A search of the whole log, for records or for lifecycle events.

import { author, caller, checks, named, outcome, subject } from "./entries.js";
import { ask } from "./host.js";
import { empty, heading, link, note, number, paging, recordLink, table, time } from "./parts.js";
import { choice, field, search } from "./search.js";

const FIELDS = [
  choice("kind", "Show", { "": "Records", event: "Lifecycle events" }),
  field("principal", "Principal"),
  field("agent", "Agent", "A name or an id"),
  field("caller", "Caller", "A name or an id"),
  field("tenant", "Tenant"),
  field("task", "Task"),
  field("run", "Run"),
  field("method", "Method"),
  field("status", "Status"),
  field("escalation", "Escalation"),
  field("setup", "Setup digest"),
  field("type", "Event type", "host-started"),
  field("since", "Since", "2030-01-31, or 7d"),
  field("until", "Until"),
];

export async function log(given) {
  return [heading("Log"), await search("log", given, FIELDS, results)];
}

async function results(filters) {
  const page = await ask("log", filters);
  const nothing = page.older ? "Nothing matches in this part of the log. Older entries have not been searched." : "Nothing matches.";
  return [
    page.entries.length ? (filters.kind === "event" ? events : records)(page.entries) : empty(nothing),
    page.archived > 0 && note(`Archived, and not searched: ${number(page.archived)}.`),
    paging("log", filters, "before", page.older),
  ];
}

const start = (entry) => [entry.payload && time(entry.payload.issued_at), recordLink(entry.audit_id)];

function records(entries) {
  const row = (each) => {
    const { principal_id: proven, stated_principal_id: stated, originating_principal_id: originating, status } = each.payload ?? {};
    const principal = proven ?? stated ?? originating;
    const person = principal && [link("log", { principal }, principal), !proven && stated && " (stated)"];
    return [...start(each), caller(each), person, subject(each), outcome(status), checks(each)];
  };
  return table(["Signed", "Audit-ID", "Caller", "Principal", "Request", "Status", "Verification"], entries.map(row));
}

function events(entries) {
  const row = (each) => {
    const about = each.payload?.subject_agent_id;
    return [...start(each), named(each, each.agent_id), [subject(each), about && [": ", named(each, about)]], author(each), each.payload?.reason, checks(each)];
  };
  return table(["Signed", "Audit-ID", "Agent", "Event", "Made by", "Reason", "Verification"], entries.map(row));
}
