// One record or event: its links to others, and a tree of all that it builds on.

import { author, caller, checks, named, outcome, subject } from "./entries.js";
import { ask } from "./host.js";
import { badge, card, empty, facts, heading, json, link, make, number, recordLink, runLink, time } from "./parts.js";
import { field, search } from "./search.js";

const FIELDS = [field("id", "Id", "An Audit-ID, a run or an escalation. A short id will do")];

export async function record(given) {
  return [heading("Trace"), await search("record", given, FIELDS, results)];
}

async function results({ id }) {
  if (!id?.trim()) return [empty("A record is drawn here, with what led to it and every call that it made.")];
  const found = await ask("record", { id });
  return [make("ul.tree", {}, node(found.root)), card("Links", links(found))];
}

function links({ root, previous, next, causes, approvals, task_approvals, setups }) {
  const { run_id, step, principal_id: principal, task_id: task, repeat_of, actor } = root.payload ?? {};
  const run = run_id ?? step?.run_id;
  const line = (entry) => entry && make("div", {}, recordLink(entry.audit_id), " ", subject(entry), by(entry));
  const others = (entries) => entries.filter((entry) => entry.audit_id !== root.audit_id).map(line);
  const place = `No. ${number(root.sequence)}`;
  const { agent_id } = root;
  const whole = root.kind === "record" ? link("chain", { id: agent_id, from: root.sequence }, place) : link("log", { kind: "event", agent: agent_id }, place);
  return facts([
    ["Chain", [whole, " of ", named(root, agent_id)]],
    ["Previous", line(previous)],
    ["Next", line(next)],
    ["Parent", line(causes[0])],
    ["Before that", causes.slice(1).map(line)],
    ["Run", run && make("span.row", {}, runLink(run), link("log", { run }, "Its records"))],
    ["Approvals", others(approvals)],
    ["Earlier in its task", others(task_approvals)],
    ["Repeats", repeat_of && recordLink(repeat_of)],
    ["Principal", principal && link("log", { principal }, principal)],
    ["Task", task && link("log", { task }, task)],
    ["Code", setups.map(line)],
    ["Made by", author(root)],
    ["Claimed actor", actor],
  ]);
}

function by(entry) {
  const who = entry.kind === "record" ? caller(entry) : author(entry);
  return who && make("span.faint", {}, " by ", who);
}

function node(entry) {
  if (!entry.children) return make("li", {}, make("div.card.faint", {}, `This host has no record ${entry.audit_id} that you may read.`));
  const { step, status, issued_at } = entry.payload ?? {};
  const line = make(
    "div.row",
    {},
    step && !step.kind && badge(`${step.undo ? "Undo of step" : "Step"} ${step.number}`, step.undo && "warn"),
    subject(entry),
    outcome(status),
    make("span.faint", {}, status && [caller(entry), " → "], named(entry, entry.agent_id)),
    checks(entry),
  );
  const summary = make("summary", {}, issued_at && [time(issued_at), " · "], recordLink(entry.audit_id));
  const below = entry.children.map(node);
  if (entry.left_out) below.push(make("li", {}, make("div.card", {}, link("record", { id: entry.audit_id }, `${entry.left_out} more`))));
  return make("li", {}, make("div.card", {}, line, make("details", {}, summary, json(entry.text))), below.length > 0 && make("ul", {}, below));
}
