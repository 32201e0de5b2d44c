// Durable handlers in Node workers, and the client's side of their runs.

import assert from "node:assert/strict";
import { test } from "node:test";

import { TestHost } from "../src/testing.ts";

const CASES = "/agents/shop/cases";

test("every kind of wait outlasts a kill, and a replay draws the same values", async (t) => {
  const host = await TestHost.start(t, import.meta.dirname);
  await host.agent("branch", { kind: "shop" });
  const keys = ["sleep", "timeout", "approval", "fan", "throw"];
  const runs = await Promise.all(keys.map((key) => host.start("SUBMIT", CASES, { key })));
  await Promise.all(runs.map((run) => run.settled()));
  const before = await host.state("shop");
  await host.restart();
  await runs[2].approve();
  await runs[3].signal("go", 7);
  await host.advance(86_401);
  const results = await Promise.all(runs.map((run) => run.result()));
  assert.deepEqual(results.map(({ drawn }) => drawn), keys.map((key) => before[`drawn ${key}`]));
  const late = 'TimeoutError: the signal "go" did not come in time';
  assert.deepEqual(results.map(({ said }) => said), [undefined, late, "operator", [1, true, 7], "RangeError: too far"]);
  assert.deepEqual(await host.state("branch"), { sold: 1 });
});

test("a recipient decides a run that it may not read", async (t) => {
  const host = await TestHost.start(t, import.meta.dirname);
  const [finance, other] = [await host.agent("finance"), await host.agent("other")];
  const [first, second] = await Promise.all([1, 2].map(() => host.start("SUBMIT", CASES, { key: "finance" })));
  await Promise.all([first.settled(), second.settled()]);
  await assert.rejects(other.run(second.id).approve(), /not waiting for this agent/);
  await finance.run(second.id).approve();
  assert.deepEqual([(await second.result()).said, (await first.show()).status], ["finance", "waiting_for_approval"]);
});

test("a run is streamed, followed through a restart, rejected and cancelled", async (t) => {
  const host = await TestHost.start(t, import.meta.dirname);
  const stream = host.client().stream("SUBMIT", CASES, { key: "" });
  assert.deepEqual((await Array.fromAsync(stream)).map(({ value }) => value), ["one", "last"]);
  assert.equal(stream.reply.body.drawn.length, 4);

  const run = await host.start("SUBMIT", CASES, { key: "signal" });
  await run.settled();
  const seen = [];
  for await (const { value } of run.follow()) {
    if (seen.push(value) > 1) continue;
    await host.restart();
    await run.signal("go", "two");
  }
  assert.deepEqual(seen, ["one", "two", "last"]);

  const [rejected, cancelled] = await Promise.all([1, 2].map(() => host.start("SUBMIT", CASES, { key: "approval" })));
  await rejected.reject("too much");
  assert.equal((await rejected.result()).said, "Rejected: too much");
  await cancelled.settled();
  await cancelled.cancel();
  await assert.rejects(cancelled.result(), { reason: "run-cancelled" });
  assert.equal((await cancelled.show()).steps.at(-1).name, "tidy");
});

test("a key makes a call happen once, on the connection that the client keeps", async (t) => {
  const host = await TestHost.start(t, import.meta.dirname);
  const buy = () => host.call("BUY", "/agents/shop/orders", { count: 1 }, { idempotencyKey: "k" });
  const replies = [await buy(), await buy()];
  assert.deepEqual(replies.map(({ body }) => body), [1, 1]);
  // Only a connection's first response lists the host's methods.
  assert.deepEqual(replies.map(({ headers }) => "supported-methods" in headers), [true, false]);
  assert.equal(replies[0].receipt.record.caller_proof, "signature");
});
