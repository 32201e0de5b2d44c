// An agent's chain of records.

import { caller, checks, outcome, subject } from "./entries.js";
import { ask } from "./host.js";
import { agentLink, badge, empty, heading, note, number, paging, recordLink, table, time } from "./parts.js";

const TITLES = ["No.", "Signed", "Request", "Status", "Caller", "Audit-ID", "Verification"];

export async function chain({ id, from }) {
  const page = await ask("chain", { id, from });
  const row = (each) => {
    const { issued_at, status } = each.payload ?? {};
    return [number(each.sequence), issued_at && time(issued_at), subject(each), outcome(status), caller(each), recordLink(each.audit_id), checks(each)];
  };
  return [
    heading(["Chain of ", agentLink(id, page.name)], badge(`Length ${number(page.length)}`)),
    note(`The host has just checked these against its log of ${number(page.log_size)} entries. For a check that does not trust it, run agtp-host audit verify.`),
    page.records.length ? table(TITLES, page.records.map(row)) : !page.archived && empty("This agent has answered no request yet."),
    page.archived > 0 && note(`Archived, and not shown: ${number(page.archived)}.`),
    paging("chain", { id, from }, "from", page.older),
  ];
}
