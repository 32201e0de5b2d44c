// The escalations that wait, each with the buttons or the commands that decide it.

import { ask, post } from "./host.js";
import { agentLink, badge, empty, facts, heading, json, link, make, mono, note, paging, runLink, time } from "./parts.js";

export async function escalations({ id, after }) {
  const { escalations, next } = await ask("escalations", { id, after });
  const gone = [empty("It is not waiting. ", link("record", { id }, "See what became of it."))];
  return [
    heading("Waiting escalations", !id && badge(`${escalations.length} ${next || after ? "on this page" : "in all"}`)),
    escalations.length ? make("div.columns", {}, escalations.map(escalation)) : id ? gone : empty("Nothing is waiting."),
    paging("escalations", { after }, "after", next, ["← First", "Next →"]),
  ];
}

function escalation(each) {
  return make(
    "section.card",
    {},
    make("h2.row", {}, each.reason.replaceAll("_", " "), badge(each.priority, each.priority === "urgent" ? "bad" : null)),
    facts([
      ["From", [agentLink(each.escalated_by, each.escalator), !each.escalator_is_proven && " (not proven in person)"]],
      ["For", each.principal_id],
      ["To", each.routed_to],
      ["Task", each.task_id],
      ["Run", each.run_id && runLink(each.run_id)],
      ["Raised", time(each.created_at)],
      ["Deadline", each.deadline && !each.deadline.startsWith("9999") ? time(each.deadline) : "None"],
      ["Id", link("record", { id: each.escalation_id }, mono(each.escalation_id))],
    ]),
    json(each.context),
    each.may_decide ? buttons(each) : howToDecide(each),
  );
}

function buttons({ escalation_id }) {
  const reason = make("input", { placeholder: "Why (optional)", ariaLabel: "Why", maxLength: 1000 });
  const outcome = make("p.outcome", { role: "status" });
  const button = (text, approve) => make("button", { onclick: () => decide(approve) }, text);
  const controls = make("fieldset.row", {}, reason, button("Approve", true), button("Reject", false));
  async function decide(approve) {
    controls.disabled = true;
    try {
      await post("decisions", { escalation_id, approve, reason: reason.value });
      controls.remove();
      outcome.replaceChildren(badge(approve ? "Approved" : "Rejected", approve ? "good" : "bad"));
    } catch (error) {
      controls.disabled = false;
      outcome.textContent = error.message;
    }
  }
  return make("div.decide", {}, controls, outcome);
}

function howToDecide({ escalation_id, flags, routed_to, is_decided_over_http, is_at_a_peer }) {
  if (is_at_a_peer) return note("It is decided on the other host.");
  if (is_decided_over_http) return note("Its recipient decides it with CONFIRM, through the HTTP gateway.");
  const quoted = (word) => (/^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const command = (verb) => make("pre.command", {}, ["agtp-host", "escalation", verb, escalation_id, ...flags].map(quoted).join(" "));
  const where = flags.length ? "On the host's machine" : ["Where AGTP_PROFILE names a profile that decides for ", make("bdi", {}, routed_to)];
  return make("div.decide", {}, note(where, ", run one of these:"), command("approve"), command("reject"));
}
