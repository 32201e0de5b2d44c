import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { Kind } from "agtp-host";
import { durable, durableTools, hostedTools } from "agtp-host/ai-sdk";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const { OPENAI_BASE_URL: baseURL = "", OPENAI_API_KEY: apiKey } = process.env;
const model = durable(createOpenAICompatible({ name: "openai", baseURL, apiKey })("gpt-6-luna"));
const providerOptions = { openai: { reasoningEffort: "none" } };

const refund = tool({
  description: "Refunds an order.",
  inputSchema: z.object({ order: z.string(), amount: z.int() }),
  needsApproval: true,
  execute: async ({ order, amount }) => {
    console.log(`refunding ${amount} for ${order}`);
    return "refunded";
  },
});

const input = z.object({ text: z.string() }).describe("Answers a customer, and may refund an order.");

new Kind("support").on("REPLY", "/questions", { input, durable: true }, async ({ text }) => {
  const tools = durableTools({ refund, ...(await hostedTools("notes")) });
  return streamText({ model, providerOptions, tools, prompt: text, stopWhen: stepCountIs(10) }).text;
});
