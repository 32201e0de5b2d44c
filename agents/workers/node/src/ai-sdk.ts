// Makes an agent of the AI SDK durable. Each model call and each tool call becomes a step.
//
//     await generateText({ model: durable(model), tools: durableTools(tools), prompt });
//
// Use them in a durable handler. Anywhere else the model and the tools run as they did before.

import { type LanguageModelMiddleware, type ToolSet, dynamicTool, jsonSchema, wrapLanguageModel } from "ai";

import { type ApprovalOptions, type Context, type StepOptions, currentRun, here, requireContext } from "./context.ts";
import { type Json, Rejected } from "./errors.ts";

type Model = Parameters<typeof wrapLanguageModel>[0]["model"];

/** They need no step, since the host makes each call take effect once. */
const hosted = new WeakSet<object>();

/** With `streamText`, the model's text also goes to the run's caller as it comes. */
export function durable(model: Model, steps: StepOptions = { retries: 2 }): ReturnType<typeof wrapLanguageModel> {
  const middleware: LanguageModelMiddleware = {
    async wrapGenerate({ doGenerate, model: inner, params }) {
      const cx = runThatGoesOn();
      if (!cx) return doGenerate();
      const ask = async () => {
        // The raw request and response would make the journal grow with the square of the conversation.
        const { request: _, response, ...rest } = await inner.doGenerate(abortedBy(cx, params));
        return pack({ ...rest, response: { ...response, body: undefined } });
      };
      return unpack(await cx.step("model", ask, steps));
    },
    async wrapStream({ doStream, model: inner, params }) {
      const cx = runThatGoesOn();
      if (!cx) return doStream();
      const ask = async () => {
        const parts: Json[] = [];
        for await (const part of (await inner.doStream(abortedBy(cx, params))).stream) {
          if (part.type === "error") throw part.error;
          if (part.type === "text-delta" && part.delta) await cx.stream(part.delta);
          addPart(parts, part);
        }
        return pack(parts);
      };
      return { stream: ReadableStream.from(unpack(await cx.step("model", ask, steps))) };
    },
  };
  return wrapLanguageModel({ model, middleware });
}

/** A tool with `needsApproval` waits for a person, as `approval` says. */
export function durableTools<Tools extends ToolSet>(
  tools: Tools,
  { approval, steps }: { approval?: ApprovalOptions; steps?: StepOptions } = {},
): Tools {
  const wrap = (name: string, tool: Json) => {
    const needsApproval = async (input: unknown, options: Json) =>
      typeof tool.needsApproval === "function" ? tool.needsApproval(input, options) : Boolean(tool.needsApproval);
    const execute = async (input: unknown, options: Json) => {
      const cx = runThatGoesOn();
      if (!cx) return lastOf(tool.execute(input, options));
      try {
        if (await needsApproval(input, options)) await cx.approval("scope_limit", { action: name, arguments: input }, approval);
      } catch (error) {
        if (error instanceof Rejected) return { error: `A person did not approve this: ${error.reason}` };
        throw error;
      }
      if (hosted.has(tool.execute)) return tool.execute(input, options);
      const work = async () => pack(await lastOf(tool.execute(input, abortedBy(cx, options))));
      return unpack(await cx.step(`tool ${name}`, work, steps));
    };
    // Outside a run, the SDK asks for the approval in its own way.
    return { ...tool, execute, needsApproval: async (input: unknown, options: Json) => !currentRun() && needsApproval(input, options) };
  };
  const entries = Object.entries(tools).map(([name, tool]) => [name, tool.execute ? wrap(name, tool) : tool]);
  return Object.fromEntries(entries);
}

/** These agents' endpoints, under the caller's scope. */
export async function hostedTools(...agents: string[]): Promise<ToolSet> {
  const tools = await requireContext().tools(...agents);
  return Object.fromEntries(
    tools.map(({ name, description, inputSchema, call }) => {
      const execute = async (input: unknown) => {
        runThatGoesOn();
        return call(input as object);
      };
      hosted.add(execute);
      return [name, dynamicTool({ description, inputSchema: jsonSchema(inputSchema), execute })];
    }),
  );
}

/** The SDK swallows errors, and shows a tool's to the model, so it would take no notice of a cancel. */
function runThatGoesOn(): Context | undefined {
  const host = currentRun() && here.getStore()?.host;
  if (host) host.cancelIsFinal = true;
  if (host?.cancellation) throw host.cancellation;
  return currentRun();
}

/** The options, with a signal that the author's own and the run's both abort. */
function abortedBy<Options extends { abortSignal?: AbortSignal }>(cx: Context, options: Options): Options {
  return { ...options, abortSignal: AbortSignal.any([cx.abortSignal, options.abortSignal ?? cx.abortSignal]) };
}

/** Joins a delta to the one before it, so that the journal does not have a part for each token. */
function addPart(parts: Json[], part: Json): void {
  const last = parts.at(-1);
  const goesOn = "delta" in part && last?.type === part.type && last.id === part.id && !part.providerMetadata;
  if (goesOn) last.delta += part.delta;
  else if (part.type !== "raw") parts.push({ ...part });
}

/** A tool may yield preliminary results before its last. */
async function lastOf(output: Json): Promise<unknown> {
  if (!output?.[Symbol.asyncIterator]) return output;
  let last;
  for await (const each of output) last = each;
  return last;
}

/** A key that a tool's own data will not have. */
const TYPE = "\0agtp-host type";

/** As JSON, with the dates, bytes and URLs that the SDK's results may hold. */
function pack(value: unknown): Json {
  function tag(this: Json, key: string, plain: unknown): unknown {
    const own = this[key];
    if (own instanceof Date || own instanceof URL) return { [TYPE]: own.constructor.name, text: plain };
    return own instanceof Uint8Array ? { [TYPE]: "Uint8Array", text: Buffer.from(own).toString("base64") } : plain;
  }
  // As text, since the host would sort an object's keys, and a model would then be shown another order.
  return JSON.stringify(value ?? null, tag);
}

function unpack(text: string): Json {
  return JSON.parse(text, (_, value) => {
    if (value?.[TYPE] === "Date") return new Date(value.text);
    if (value?.[TYPE] === "URL") return new URL(value.text);
    return value?.[TYPE] === "Uint8Array" ? new Uint8Array(Buffer.from(value.text, "base64")) : value;
  });
}
