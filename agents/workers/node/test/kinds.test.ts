// Handlers in Node workers, on a real host.

import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { DeclaredError, Forbidden, InvalidRequest } from "../src/client/index.ts";
import { TestHost } from "../src/testing.ts";

const ORDERS = "/agents/shop/orders";
const NOISE = "/agents/shop/noise";

/** The log's line with these words. A thread of the host's writes the log. */
async function logged(host: TestHost, words: string): Promise<string> {
  for (const began = Date.now(); !host.log.includes(words); await sleep(10)) assert.ok(Date.now() - began < 60_000, host.log);
  return host.log.split("\n").find((line) => line.includes(words))!;
}

test("schemas come from the library, and what does not fit changes nothing", async (t) => {
  const host = await TestHost.start(t, import.meta.dirname);
  const buy = (await host.call("DISCOVER", "/agents/shop/tools")).body.find((tool) => tool.path === ORDERS);
  assert.deepEqual([buy.description, buy.input_schema.required, buy.output_schema.type], ["Takes an order.", ["count"], "integer"]);
  for (const bad of [{ count: "1" }, { count: 1, more: 1 }, { count: 1, code: "bad" }]) {
    await assert.rejects(host.call("BUY", ORDERS, bad), InvalidRequest);
  }
  await assert.rejects(host.call("QUERY", "/agents/shop/doubles", { n: "2" }), InvalidRequest);
  await assert.rejects(host.call("BUY", ORDERS, { count: 0 }), DeclaredError);
  await assert.rejects((await host.agent("ada")).call("BUY", ORDERS, { count: 1 }), Forbidden);
  assert.deepEqual(await host.state("shop"), {});
  assert.equal((await host.call("BUY", ORDERS, { count: 2 })).body, 2);
  assert.equal((await host.call("QUERY", "/agents/shop/doubles", { n: 2 })).body, 4);
  assert.deepEqual((await host.call("QUERY", "/agents/shop/echoes", { id: 2n ** 53n + 1n })).body, { id: 2n ** 53n + 1n });
  assert.equal((await host.call("FETCH", "/agents/plain/greetings/{name}", { name: "Åsa /" })).body, "hello, Åsa /");
});

test("a handler has every operation of a turn, and is confined", async (t) => {
  const host = await TestHost.start(t, import.meta.dirname);
  await host.agent("kiosk", { kind: "shop", scope: ["shop:buy"], settings: { city: "Oslo" } });
  const { body, receipt } = await host.call("QUERY", "/agents/kiosk/selves");
  assert.deepEqual(body, ["kiosk", receipt.record.agent_id, { city: "Oslo" }, true]);
  const done = await host.call("SUBMIT", "/agents/kiosk/operations", {}, { headers: { "budget-limit": "tokens=10" } });
  assert.deepEqual(done.body, [[["list/a", "a"], ["list/b", "b"]], 2, "tokens=7", true]);
  await host.advance(3601);
  assert.equal((await host.state("kiosk")).sold, 5);
  assert.equal((await host.call("QUERY", "/agents/operator/notifications")).body.notifications.filter((mail) => mail.content === "hello").length, 1);
  assert.equal((await host.call("QUERY", "/escalations")).body.escalations[0].context, "a case");
  assert.equal((await host.call("QUERY", "/agents/shop/files", { key: "keys/signing.key" })).body, "EACCES");
});

test("whatever a handler does costs one request, and shows in the log", async (t) => {
  const host = await TestHost.start(t, import.meta.dirname);
  const { auditId } = (await host.call("SUBMIT", NOISE, { key: "a" })).receipt;
  assert.ok((await logged(host, "printed a")).endsWith(`agent=shop audit_id=${auditId}`));
  for (const [key, status] of [["fail", 500], ["stray", 500], ["exit", 500], ["block", 408]] as const) {
    await assert.rejects(host.call("SUBMIT", NOISE, { key }), { status });
    await host.call("BUY", ORDERS, { count: 1 });
  }
  assert.match(await logged(host, "    at "), /at helper .*handlers\/shop\.ts/);
  assert.doesNotMatch(host.log, /\.agtp-host/);
  await logged(host, "blocks the event loop at handlers/shop.ts:");
});

test("a faulty module is named with its line", async (t) => {
  for (const [source, words] of [
    ['shop.on("BUYY", "/a", {}, () => 1);', /shop\.ts:3: .*BUY/],
    ['shop.on("BUY", "/a", { input: {} }, () => 1);', /shop\.ts:3: .*Standard Schema/],
    ['shop.on("BUY", "/a", { scope: ["a:b"] }, () => 1);', /shop\.ts:3: .*scope/],
    ['import "nothing-here";', /shop\.ts.*npm install/],
    ["enum Size { Small }", /shop\.ts:3: .*enum/],
    ["const = 1;", /shop\.ts:3: /],
  ] as const) {
    const project = mkdtempSync(join(tmpdir(), "agtp-host-"));
    t.after(() => rmSync(project, { recursive: true }));
    mkdirSync(join(project, "handlers"));
    // As some editors save it.
    const text = `\ufeffimport { Kind } from "agtp-host";\r\nconst shop = new Kind("shop");\r\n${source}\r\n`;
    writeFileSync(join(project, "handlers/shop.ts"), text);
    await assert.rejects(TestHost.start(t, project), words);
  }
});
