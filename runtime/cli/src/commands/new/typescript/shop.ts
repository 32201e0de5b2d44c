import { Kind, Refusal } from "agtp-host";
import { z } from "zod";

const TICKETS = 100;

export const shop = new Kind("shop").on(
  "BUY",
  "/tickets",
  {
    description: "Buys tickets, and returns how many are left.",
    input: z.object({ count: z.int().min(1) }),
    output: z.int(),
    scopes: ["shop:buy"],
    errors: ["sold_out"],
  },
  async (order, cx) => {
    const left = ((await cx.state.get<number>("left")) ?? TICKETS) - order.count;
    if (left < 0) throw new Refusal("sold_out");
    await cx.state.put("left", left);
    return left;
  },
);
