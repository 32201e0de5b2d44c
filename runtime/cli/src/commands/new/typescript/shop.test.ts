import assert from "node:assert/strict";
import { test } from "node:test";

import { TestHost } from "agtp-host/testing";

test("a sale survives a restart", async (t) => {
  const host = await TestHost.start(t);
  assert.equal((await host.call("BUY", "/agents/shop/tickets", { count: 60 })).body, 40);
  await host.restart();
  await assert.rejects(host.call("BUY", "/agents/shop/tickets", { count: 60 }), { reason: "sold_out" });
  assert.deepEqual(await host.state("shop"), { left: 40 });
});
