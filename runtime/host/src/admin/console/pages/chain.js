// An agent's chain, and a record with all that it builds on.

import { ask, badge, empty, heading, json, link, make, number, table, tableRow, time, trace } from "./parts.js";

const CHECKS = { signature: "Signed", link: "Linked", log: "In log" };

const checks = (record) =>
  Object.entries(CHECKS).map(([check, text]) => (record.checks[check] ? badge(`✓ ${text}`, "good") : badge(`✗ Not ${text.toLowerCase()}`, "bad")));
const outcome = (status) => badge(String(status), status >= 500 ? "bad" : status >= 400 || status === 262 ? "warn" : null);
const request = ({ method, path, event_type, statement }) =>
  make("bdi.mono", { title: path ?? "" }, method ? `${method} ${path ?? ""}` : (event_type ?? statement ?? "unreadable request"));

function caller(record) {
  const { caller_agent_id: id, caller_key: key, caller_proof: proof } = record.payload;
  if (!id) return key ? "registrar" : "anonymous";
  const name = record.caller ? link(`agent/${id}`, record.caller) : make("span.mono", {}, id.slice(0, 12));
  return make("span", {}, name, proof.includes("unproven") && " (unproven)");
}

export async function chain(host, id = host.agent_id, from) {
  const page = await ask("chain", { id, from });
  const rows = page.records.map((record) => {
    const { sequence, issued_at, status } = record.payload;
    return tableRow([number(sequence), time(issued_at), request(record.payload), outcome(status), caller(record), trace(record.audit_id), checks(record)]);
  });
  return [
    heading(["Chain of ", link(`agent/${id}`, page.name)], badge(`Length ${number(page.length)}`)),
    make("p.faint", {}, `The host has just checked these against its log of ${number(page.log_size)} entries. For a check that does not trust it, run agtp-host audit verify.`),
    rows.length
      ? table(["No.", "Signed", "Request", "Status", "Caller", "Audit-ID", "Verification"], make("tbody", {}, rows))
      : empty(page.archived ? "These records are archived." : "This agent has answered no request yet."),
    make("div.row", {}, from && link(`chain/${id}`, "← Newest"), page.older > 0 && link(`chain/${id}/${page.older}`, "Older →")),
  ];
}

export async function tree(_host, id) {
  const field = make("input.mono", { value: id ?? "", placeholder: "An Audit-ID, or the id of a run", ariaLabel: "Audit-ID or run" });
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = `#/tree/${encodeURIComponent(field.value.trim())}`;
  };
  const drawn = id
    ? await ask("tree", { id }).then((root) => make("ul.tree", {}, node(root)), (error) => empty(error.message))
    : empty("A recipe's run or a delegation is drawn here, from its record down to every call that it made.");
  return [heading("Trace"), make("form.row", { onsubmit }, field, make("button", {}, "Draw")), drawn];
}

function node(record) {
  const { payload } = record;
  if (!payload) return make("li", {}, make("div.card.faint", {}, `This host has no record ${record.audit_id}, or has archived it.`));
  const line = make(
    "div.row",
    {},
    payload.step && badge(`${payload.step.undo ? "Undo of step" : "Step"} ${payload.step.number} ${payload.step.name ?? payload.step.kind ?? ""}`.trim(), payload.step.undo && "warn"),
    request(payload),
    payload.status && outcome(payload.status),
    make("span.faint", {}, payload.status && [caller(record), " → "], link(`agent/${payload.agent_id}`, record.agent)),
    make("span.row", {}, checks(record)),
  );
  const details = make("details", {}, make("summary", {}, time(payload.issued_at), " · ", trace(record.audit_id)), json(payload));
  const below = record.children.map(node);
  if (record.left_out) below.push(make("li", {}, make("div.card", {}, link(`tree/${record.audit_id}`, `${record.left_out} more`))));
  return make("li", {}, make("div.card", {}, line, details), below.length > 0 && make("ul", {}, below));
}
