// What is going on now: the rate and latency of replies or a tenant's usage, and what is failing.

import { outcome } from "./entries.js";
import { ask } from "./host.js";
import { agentLink, badge, card, empty, heading, make, mono, note, number, present, recordLink, table, time } from "./parts.js";

const SECONDS_SHOWN = 60;
const PATIENCE_MS = 3000;
const MIB = 1024 * 1024;

export async function live(_given, first) {
  const board = make("div.results", {});
  const draw = (...content) => board.replaceChildren(...present(content));
  let seconds = [];
  let last = first;

  function show(reading) {
    draw(reading.tenant ? usage(reading.tenant) : traffic(reading, seconds), failing(reading.failing), note("As of ", time(reading.now)));
  }

  async function tick() {
    if (!board.isConnected) return;
    try {
      const reading = await ask("host", {}, PATIENCE_MS);
      if (reading.replies) seconds = [...seconds, difference(last, reading)].slice(-SECONDS_SHOWN);
      last = reading;
      show(reading);
    } catch (error) {
      seconds = [];
      draw(make("p.card.empty.alarm", { role: "alert" }, error.message, " Its last answer was at ", time(last.now), "."));
    }
    setTimeout(tick, 1000);
  }

  show(first);
  setTimeout(tick, 1000);
  return [heading("Live"), board];
}

const tiles = (pairs) =>
  make("div.tiles", {}, pairs.map(([label, value]) => make("div.card", {}, make("span.faint", {}, label), make("strong", {}, value ?? "–"))));

function usage({ name, version, fault, quotas, usage: used }) {
  const of = (count, most, unit = "") => `${number(Math.ceil(count))} of ${number(most)}${unit}`;
  return [
    make("h2.row", {}, name, badge(fault ? "cannot be loaded" : (version?.slice(0, 12) ?? "nothing deployed"), fault ? "bad" : null)),
    tiles([
      ["Agents", of(used.agents, quotas.agents)],
      ["State", of(used.state_bytes / MIB, quotas.state_mib, " MiB")],
      ["Open runs", of(used.open_runs, quotas.open_runs)],
      ["Workers' memory", of(used.memory_bytes / MIB, quotas.memory_mib, " MiB")],
      ["Requests", number(used.requests)],
      ["Failures", number(used.failures)],
    ]),
    used.costs && note(`Reported costs: ${used.costs}`),
  ];
}

function traffic(reading, seconds) {
  const last = seconds.at(-1);
  const rate = (name) => last && number(Math.round(last[name]));
  const bound = (milliseconds) => (milliseconds ? `< ${number(Number(milliseconds.toPrecision(2)))} ms` : null);
  return [
    note("Latency runs from a request's arrival until its record is on disk."),
    tiles([
      ["Replies / s", rate("replies")],
      ["Refusals / s", rate("refusals")],
      ["Failures / s", rate("failures")],
      ["Median", bound(last?.p50)],
      ["99th percentile", bound(last?.p99)],
      ["Agents awake", number(reading.awake)],
    ]),
    make("div.columns", {}, chart("Replies per second", seconds.map((each) => each.replies)), chart("99th percentile, in ms", seconds.map((each) => each.p99))),
  ];
}

function failing(endpoints) {
  const row = ({ agent_id, agent, endpoint, failures, refusals, example, last_at }) => [
    agentLink(agent_id, agent),
    endpoint ? mono(endpoint) : "Built-in or unknown",
    number(failures),
    number(refusals),
    [outcome(example.status), " ", example.reason],
    recordLink(example.audit_id),
    time(last_at),
  ];
  const titles = ["Agent", "Endpoint", "Failures", "Refusals", "Cause", "Record", "Latest"];
  return [
    make("h2", {}, "Failing and refusing"),
    endpoints.length
      ? [table(titles, endpoints.map(row)), note("An endpoint is counted until it has had no error for five minutes.")]
      : empty("Nothing has failed or been refused in the last five minutes."),
  ];
}

// A host that has restarted counts from zero again.
function difference({ replies: before, now: then }, { replies: after, now }) {
  const elapsed = Math.max(1, Date.parse(now) - Date.parse(then)) / 1000;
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
  return card(title, make("div.bars", { role: "img", ariaLabel: scale }, bars), note(scale));
}
