// What is going on now: escalations that wait, and the rate and latency of replies, or a tenant's usage.

import { ask, badge, empty, facts, heading, json, link, make, number, time } from "./parts.js";

const SECONDS_SHOWN = 60;
const MIB = 1024 * 1024;

export async function escalations() {
  const { escalations, has_more } = await ask("escalations");
  const card = (each) =>
    make(
      "section.card",
      {},
      make("h2.row", {}, each.reason.replaceAll("_", " "), badge(each.priority, each.priority === "urgent" ? "bad" : null)),
      facts([
        ["From", [link(`agent/${each.escalated_by}`, each.escalator ?? each.escalated_by), !each.escalator_is_proven && " (not proven in person)"].filter(Boolean)],
        ["To", each.routed_to],
        ["Task", each.task_id],
        ["Raised", time(each.created_at)],
        ["Deadline", each.deadline && !each.deadline.startsWith("9999") ? time(each.deadline) : "None"],
        ["Id", make("span.mono", {}, each.escalation_id)],
      ]),
      json(each.context),
    );
  return [
    heading("Waiting escalations", badge(`${escalations.length}${has_more ? " or more" : ""}`)),
    make("p.faint", {}, "Decide one with agtp-host escalation approve, or reject."),
    escalations.length ? make("div.columns", {}, escalations.map(card)) : empty("Nothing is waiting."),
  ];
}

function usage({ name, version, fault, quotas, usage: used }) {
  const of = (count, most, unit = "") => `${number(Math.ceil(count))} of ${number(most)}${unit}`;
  const tile = ([label, value]) => make("div.card", {}, make("span.faint", {}, label), make("strong", {}, value));
  const tiles = [
    ["Agents", of(used.agents, quotas.agents)],
    ["State", of(used.state_bytes / MIB, quotas.state_mib, " MiB")],
    ["Open runs", of(used.open_runs, quotas.open_runs)],
    ["Workers' memory", of(used.memory_bytes / MIB, quotas.memory_mib, " MiB")],
    ["Requests", number(used.requests)],
    ["Failures", number(used.failures)],
  ];
  return [
    heading(name, badge(fault ? "cannot be loaded" : (version?.slice(0, 12) ?? "nothing deployed"), fault ? "bad" : null)),
    make("div.tiles", {}, tiles.map(tile)),
    used.costs && make("p.faint", {}, `Reported costs: ${used.costs}`),
  ];
}

export async function live(host) {
  if (host.tenant) return usage(host.tenant);
  const board = make("div.tiles", { role: "status" });
  const charts = make("div.columns", {});
  const seconds = [];
  let [before, then] = [host, performance.now()];

  function draw(reading) {
    const last = seconds.at(-1);
    const tile = (label, value) => make("div.card", {}, make("span.faint", {}, label), make("strong", {}, value ?? "–"));
    const rate = (name) => last && number(Math.round(last[name]));
    const bound = (milliseconds) => (milliseconds ? `< ${number(Number(milliseconds.toPrecision(2)))} ms` : null);
    board.replaceChildren(
      tile("Replies / s", rate("replies")),
      tile("Refusals / s", rate("refusals")),
      tile("Failures / s", rate("failures")),
      tile("Median", bound(last?.p50)),
      tile("99th percentile", bound(last?.p99)),
      tile("Agents awake", number(reading.awake)),
    );
    charts.replaceChildren(chart("Replies per second", seconds.map((each) => each.replies)), chart("99th percentile, in ms", seconds.map((each) => each.p99)));
  }

  async function tick() {
    if (!board.isConnected) return;
    try {
      const [reading, now] = [await ask("host"), performance.now()];
      seconds.push(difference(before.replies, reading.replies, (now - then) / 1000));
      seconds.splice(0, seconds.length - SECONDS_SHOWN);
      [before, then] = [reading, now];
      draw(reading);
    } catch (error) {
      board.replaceChildren(empty(`The host does not answer: ${error.message}`));
    }
    setTimeout(tick, 1000);
  }

  draw(host);
  setTimeout(tick, 1000);
  return [heading("Live"), make("p.faint", {}, "Latency runs from a request's arrival until its record is on disk."), board, charts];
}

// A host that has restarted counts from zero again.
function difference(before, after, elapsed) {
  const counts = after.latencies.map((bucket, place) => Math.max(0, bucket.count - before.latencies[place].count));
  const total = counts.reduce((sum, count) => sum + count);
  const percentile = (share) => {
    let seen = 0;
    return total && after.latencies[counts.findIndex((count) => (seen += count) >= share * total)].under_micros / 1000;
  };
  const rate = (name) => Math.max(0, after[name] - before[name]) / elapsed;
  return { replies: total / elapsed, refusals: rate("refusals"), failures: rate("failures"), p50: percentile(0.5), p99: percentile(0.99) };
}

function chart(title, values) {
  const most = Math.max(0, ...values);
  const bars = values.map((value) => {
    const bar = make("div", { title: number(value) });
    bar.style.height = `${most && (100 * value) / most}%`;
    return bar;
  });
  const scale = `The last minute; the highest is ${number(Number(most.toPrecision(3)))}.`;
  return make("section.card", {}, make("h2", {}, title), make("div.bars", { role: "img", ariaLabel: scale }, bars), make("p.faint", {}, scale));
}
