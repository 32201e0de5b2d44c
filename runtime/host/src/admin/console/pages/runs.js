// The list of runs, and one run as a timeline.

import { ask } from "./host.js";
import { agentLink, badge, card, empty, facts, heading, link, make, mono, note, number, paging, recordLink, runLink, table, time } from "./parts.js";
import { choice, field, search } from "./search.js";

const STATUSES = {
  queued: ["Queued"],
  running: ["Running", "accent"],
  waiting_for_approval: ["Waiting for approval", "warn"],
  waiting: ["Waiting", "warn"],
  blocked: ["Blocked", "bad"],
  completed: ["Completed", "good"],
  failed: ["Failed", "bad"],
  cancelled: ["Cancelled"],
};
const STEP_TONES = { open: "accent", completed: "good", failed: "bad" };
const FIELDS = [
  field("agent", "Agent", "Part of a name, or an id"),
  choice("status", "Status", { "": "Any", ...Object.fromEntries(Object.entries(STATUSES).map(([value, [text]]) => [value, text])) }),
];

const status = (run) => badge(...STATUSES[run.status]);
const program = (run) => mono(run.recipe ? `recipe ${run.recipe}` : run.endpoint);
const party = (id, name) => (id ? agentLink(id, name) : "–");

function duration(milliseconds) {
  const units = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];
  const [unit, size] = units.find(([, size]) => milliseconds >= size) ?? ["ms", 1];
  return `${number(Number((milliseconds / size).toPrecision(3)))} ${unit}`;
}

export async function runs(given) {
  return [heading("Runs"), await search("runs", given, FIELDS, results)];
}

async function results(filters) {
  const page = await ask("runs", filters);
  const row = (run) => {
    const took = run.ended_at && duration(Date.parse(run.ended_at) - Date.parse(run.started_at));
    return [runLink(run.run_id), status(run), party(run.agent_id, run.agent), program(run), party(run.caller_agent_id, run.caller), time(run.started_at), took];
  };
  return [
    page.runs.length ? table(["Run", "Status", "Agent", "What", "Caller", "Started", "Took"], page.runs.map(row)) : empty("There is no such run."),
    paging("runs", filters, "after", page.next),
  ];
}

function wait(each) {
  const what = { sleep: "A sleep", approval: "An approval", signal: "The signal", call: "Another run" }[each.kind];
  return make(
    "p",
    {},
    what,
    each.name && [" ", mono(each.name)],
    each.escalation_id && [" ", link("escalations", { id: each.escalation_id }, mono(each.escalation_id))],
    each.until && [", until ", time(each.until)],
    each.run_id && [", in the run ", runLink(each.run_id)],
  );
}

function timeline(run) {
  const [start, end] = [Date.parse(run.started_at), Date.parse(run.ended_at ?? run.now)];
  const share = (milliseconds) => `${(100 * milliseconds) / Math.max(1, end - start)}%`;
  const rows = run.steps.map((step) => {
    const [began, ended] = [Date.parse(step.started_at), step.ended_at ? Date.parse(step.ended_at) : end];
    const tone = STEP_TONES[step.status];
    const bar = make(tone ? `div.${tone}` : "div", { title: step.started_at });
    Object.assign(bar.style, { marginLeft: `min(${share(began - start)}, 100% - 3px)`, width: share(ended - began) });
    const name = make("span.mono", { title: step.name ?? "" }, step.name);
    const cells = [number(step.number), step.kind, name, badge(step.status, tone), duration(ended - began), step.audit_id && recordLink(step.audit_id), make("div.track", {}, bar)];
    return step.error ? [cells, make("tr", {}, make("td.error", { colSpan: cells.length }, mono(step.error)))] : [cells];
  });
  return table(["No.", "Kind", "Name", "Status", "Took", "Record", `Over ${duration(end - start)}`], rows.flat());
}

export async function run({ id }) {
  const run = await ask("run", { id });
  const about = facts([
    ["Run", mono(run.run_id)],
    ["Agent", party(run.agent_id, run.agent)],
    ["Caller", party(run.caller_agent_id, run.caller)],
    ["Called by", run.parent_run_id && runLink(run.parent_run_id)],
    ["Started", time(run.started_at)],
    ["Ended", run.ended_at && time(run.ended_at)],
    ["Last record", run.audit_id && recordLink(run.audit_id)],
    ["Log", link("log", { run: run.run_id }, "Its records")],
  ]);
  const { failure } = run;
  return [
    heading(program(run), status(run)),
    make(
      "div.columns",
      {},
      card(null, about),
      run.waiting_for && card("Waiting for", run.waiting_for.map(wait)),
      run.blocked_reason && card("Why it is blocked", make("p", {}, run.blocked_reason), note("Mend the cause and use agtp-host run resume, or cancel it.")),
      failure && card("Why it ended", make("p", {}, `${failure.status} ${failure.reason}: ${failure.explanation}`), run.cause && make("pre", {}, run.cause)),
    ),
    run.steps_left_out > 0 && note(`The first ${number(run.steps_left_out)} steps are left out.`),
    run.steps.length ? timeline(run) : empty("It has no steps."),
  ];
}
