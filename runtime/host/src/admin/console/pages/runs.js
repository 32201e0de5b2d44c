// The list of runs, and one run as a timeline.

import { ask, badge, empty, facts, heading, link, make, number, table, tableRow, time, trace } from "./parts.js";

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

const status = (run) => badge(...STATUSES[run.status]);
const program = (run) => make("bdi.mono", {}, run.recipe ? `recipe ${run.recipe}` : run.endpoint);
const party = (id, name) => (id && name ? link(`agent/${id}`, name) : make("span.mono", {}, id?.slice(0, 12) ?? "–"));
const runLink = (id) => make("a.mono", { href: `#/run/${encodeURIComponent(id)}`, title: id }, `…${id.slice(-12)}`);

function duration(milliseconds) {
  const units = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];
  const [unit, size] = units.find(([, size]) => milliseconds >= size) ?? ["ms", 1];
  return `${number(Number((milliseconds / size).toPrecision(3)))} ${unit}`;
}

export async function runs(_host, wanted = "", agent = "", after = "") {
  const go = (...parts) => (location.hash = `#/runs/${parts.map(encodeURIComponent).join("/")}`);
  const options = Object.entries(STATUSES).map(([value, [text]]) => make("option", { value, selected: value === wanted }, text));
  const filter = () => go(choice.value, field.value.trim());
  const choice = make("select", { name: "status", ariaLabel: "Status", onchange: filter }, make("option", { value: "" }, "Any status"), options);
  const field = make("input", { name: "agent", type: "search", value: agent, placeholder: "An agent's name or id", ariaLabel: "Agent" });
  const onsubmit = (event) => {
    event.preventDefault();
    filter();
  };
  const page = await ask("runs", { status: wanted, agent, after });
  const row = (run) => {
    const took = run.ended_at ? duration(Date.parse(run.ended_at) - Date.parse(run.started_at)) : "";
    return tableRow([runLink(run.run_id), status(run), party(run.agent_id, run.agent), program(run), party(run.caller_agent_id, run.caller), time(run.started_at), took]);
  };
  const pageAt = (place, text) => link(`runs/${[wanted, agent, place].map(encodeURIComponent).join("/")}`, text);
  return [
    heading("Runs"),
    make("form.row", { onsubmit }, field, choice, make("button", {}, "Filter")),
    page.runs.length ? table(["Run", "Status", "Agent", "What", "Caller", "Started", "Took"], make("tbody", {}, page.runs.map(row))) : empty("There is no such run."),
    make("div.row", {}, after && pageAt("", "← Newest"), page.next && pageAt(page.next, "Older →")),
  ];
}

function wait(each) {
  const what = { sleep: "A sleep", approval: "An approval", signal: "The signal", call: "Another run" }[each.kind];
  return make(
    "p",
    {},
    what,
    each.name && [" ", make("bdi.mono", {}, each.name)],
    each.escalation_id && [" ", make("a.mono", { href: "#/escalations" }, each.escalation_id)],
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
    const row = tableRow([number(step.number), step.kind, make("span.mono", { title: step.name ?? "" }, step.name ?? ""), badge(step.status, tone), duration(ended - began), step.audit_id ? trace(step.audit_id) : ""]);
    row.append(make("td.track", {}, bar));
    return [row, step.error && make("tr", {}, make("td.error", { colSpan: 7 }, make("bdi.mono", {}, step.error)))].filter(Boolean);
  });
  return table(["No.", "Kind", "Name", "Status", "Took", "Record", `Over ${duration(end - start)}`], make("tbody", {}, rows.flat()));
}

export async function run(_host, id) {
  const run = await ask("run", { id });
  const card = (title, ...content) => make("section.card", {}, make("h2", {}, title), ...content);
  const about = [
    ["Run", make("span.mono", {}, run.run_id)],
    ["Agent", party(run.agent_id, run.agent)],
    ["Caller", party(run.caller_agent_id, run.caller)],
    run.parent_run_id && ["Called by", runLink(run.parent_run_id)],
    ["Started", time(run.started_at)],
    run.ended_at && ["Ended", time(run.ended_at)],
    run.audit_id && ["Last record", trace(run.audit_id)],
  ];
  const { failure } = run;
  return [
    heading(program(run), status(run)),
    make(
      "div.columns",
      {},
      make("section.card", {}, facts(about.filter(Boolean))),
      run.waiting_for && card("Waiting for", run.waiting_for.map(wait)),
      run.blocked_reason && card("Why it is blocked", make("p", {}, run.blocked_reason), make("p.faint", {}, "Mend the cause and use agtp-host run resume, or cancel it.")),
      failure && card("Why it ended", make("p", {}, `${failure.status} ${failure.reason}: ${failure.explanation}`), run.cause && make("pre", {}, run.cause)),
    ),
    run.steps_left_out > 0 && make("p.faint", {}, `The first ${number(run.steps_left_out)} steps are left out.`),
    run.steps.length ? timeline(run) : empty("It has no steps."),
  ];
}
