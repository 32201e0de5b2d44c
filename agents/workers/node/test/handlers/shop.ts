// Kinds that the tests beside this folder call.

import { readFileSync } from "node:fs";

import { Cancelled, Kind, Refusal, Rejected, TimeoutError } from "agtp-host";
import * as v from "valibot";
import { z } from "zod";

import { double } from "./lib/double.js";

const order = z.object({ count: z.int().min(0), code: z.string().refine((code) => code !== "bad", "is no code").optional() });
const keyed = z.object({ key: z.string() });

export const shop = new Kind("shop")
  .on("BUY", "/orders", { input: order, output: z.int(), description: "Takes an order.", scopes: ["shop:buy"], errors: ["empty"] }, async ({ count }, cx) => {
    const sold = ((await cx.state.get<number>("sold")) ?? 0) + count;
    await cx.state.put("sold", sold);
    if (count === 0) throw new Refusal("empty");
    return sold;
  })
  .reading("QUERY", "/doubles", { input: v.object({ n: v.number() }) }, ({ n }) => double(n))
  .reading("QUERY", "/echoes", { input: v.object({ id: v.bigint() }) }, (input) => input)
  .reading("QUERY", "/selves", {}, (_, cx) => [cx.agentName, cx.agentId, cx.settings, cx.caller.hasScope("shop:buy")])
  .reading("QUERY", "/files", { input: keyed }, ({ key }) => {
    try {
      return readFileSync(key, "utf8").length;
    } catch (error) {
      return (error as NodeJS.ErrnoException).code;
    }
  })
  .on("SUBMIT", "/operations", {}, async (_, cx) => {
    await Promise.all(["b", "a", "c"].map((key) => cx.state.put(`list/${key}`, key)));
    await cx.state.delete("list/c");
    await cx.remind("later", "BUY", "/orders", { count: 5 }, { after: 3600 });
    await cx.remind("never", "BUY", "/orders", { count: 500 }, { after: 60 });
    await cx.cancelReminder("never");
    await cx.notify("operator", "hello");
    await cx.escalate("scope_limit", "a case");
    await cx.spend("tokens=3");
    await cx.settle();
    const sold = await cx.onBehalf.call("BUY", "/agents/shop/orders", { count: 2 });
    const tools = (await cx.tools("shop")).map(({ name }) => name);
    return [await Array.fromAsync(cx.state.scan("list/")), sold, await cx.budgetLeft(), tools.includes("shop__buy_orders")];
  })
  .on("SUBMIT", "/noise", { input: keyed, timeoutSeconds: 3 }, async ({ key }) => {
    console.log(`printed ${key}`);
    if (key === "fail") helper();
    if (key === "exit") process.exit(3);
    if (key === "stray") await new Promise(() => setTimeout(helper));
    if (key === "block") for (;;);
  })
  .on("SUBMIT", "/cases", { input: keyed, durable: true }, async ({ key }, cx) => {
    await cx.stream("one");
    const drawn = [await cx.step("draw", () => Math.random()), cx.random(), cx.uuid(), cx.now];
    await cx.state.put(`drawn ${key}`, drawn);
    let said: unknown;
    try {
      if (key === "sleep") await cx.sleep("1d");
      if (key === "signal") await cx.stream(await cx.signal("go"));
      if (key === "timeout") await cx.signal("go", { timeout: 60 });
      if (key === "approval") said = (await cx.approval("scope_limit", "a refund")).decided_by_name;
      if (key === "finance") said = (await cx.approval("scope_limit", "a refund", { recipient: key })).decided_by_name;
      if (key === "throw") await cx.step("throw", () => Promise.reject(new RangeError("too far")), { retries: 1 });
      if (key === "fan") {
        const buy = (count: number) => cx.onBehalf.call("BUY", "/agents/branch/orders", { count });
        said = await Promise.all([buy(1), cx.step("a", ({ key: own }) => own.length > 0), cx.signal("go")]);
      }
    } catch (error) {
      if (error instanceof Cancelled) await cx.step("tidy", () => {});
      if (!(error instanceof Rejected || error instanceof TimeoutError || error instanceof RangeError)) throw error;
      said = `${error.name}: ${error.message}`;
    }
    await cx.stream("last");
    return { drawn, said };
  });

function helper(): never {
  throw new Error("no ink");
}
