// The worker's main loop. It imports the handlers, and then serves any number of turns at once.

import { Readable } from "node:stream";
import { pathToFileURL } from "node:url";

import { here } from "../context.ts";
import { type Json, describe } from "../errors.ts";
import { type Declared, declared } from "../kind.ts";
import { Channel } from "./channel.ts";
import { captureOutput, formatError } from "./output.ts";
import { Turn } from "./turn.ts";
import { startWatchdog } from "./watchdog.ts";

const HANDLERS = pathToFileURL("handlers/").href;
const IS_A_HANDLER_MODULE = /^handlers\/[^_/][^/]*(?<!\.test|\.spec|\.d)\.m?[jt]s$/;

/** `files` are those of handlers/, by their paths from the deployment. */
export async function main(files: string[]): Promise<void> {
  const channel = new Channel();
  Object.defineProperty(process, "stdin", { value: Readable.from([]) });
  captureOutput();
  process.on("unhandledRejection", onStrayError).on("uncaughtException", onStrayError);
  channel.queue({ type: "hello", gateway_versions: ["1.0"], module: { id: "agtp-host", runtime: "node", pid: process.pid } });
  const asked = await new Promise<Json>((resolve) => (channel.onFrame = (frame) => frame.type !== "welcome" && resolve(frame)));
  const errors = await importAll(files.filter((file) => IS_A_HANDLER_MODULE.test(file)).toSorted());
  if (asked.type === "declare") return channel.queue({ type: "declarations", ...declarations(errors) });

  const endpoints = new Map<string, Declared>();
  for (const { method, path, handler_reference } of asked.endpoints) {
    const own = declared.find(({ reference }) => reference === handler_reference);
    if (own) endpoints.set(`${method} ${path}`, own);
  }
  const labels = [...endpoints.keys()];
  channel.queue({ type: "register_ack", ok: errors.length === 0, resolved: labels, shared: labels, errors });
  serve(channel, endpoints);
}

function serve(channel: Channel, endpoints: Map<string, Declared>): void {
  const turns = new Map<string, Turn>();
  const noteShared = startWatchdog(channel, HANDLERS);
  channel.onFrame = (frame) => {
    const id = frame.request_id;
    if (frame.type === "request") {
      const turn = new Turn(channel, frame);
      if (frame.shared) noteShared();
      turns.set(id, turn);
      turn.serve(endpoints.get(`${frame.envelope.method} ${frame.envelope.path}`)!).then(() => turns.delete(id));
    } else if (frame.type === "cancel") {
      turns.get(id)?.cancel();
      turns.delete(id);
      channel.queue({ type: "cancelled", request_id: id });
    } else if (frame.type === "operation_result") {
      turns.get(id)?.takeResult(frame);
    }
  };
}

/** Returns the fault of the first module that cannot be imported, if any. */
async function importAll(modules: string[]): Promise<Json[]> {
  for (const file of modules) {
    try {
      await import(pathToFileURL(file).href);
    } catch (error) {
      console.error(formatError(error));
      const isMissing = (error as Json)?.code === "ERR_MODULE_NOT_FOUND";
      const remedy = isMissing ? "; list the package in package.json, and run `npm install` or deploy again" : "";
      return [{ file, ...placeOf(error), endpoint: "", detail: `${file} threw ${describe(error)}${remedy}` }];
    }
  }
  return [];
}

function declarations(errors: Json[]): Json {
  const endpoints: Json[] = [];
  for (const each of errors.length > 0 ? [] : declared) {
    const place = { file: "handlers", ...placeOf(each.place) };
    try {
      endpoints.push({ ...place, reference: each.reference, fields: each.declaration() });
    } catch (error) {
      errors.push({ ...place, detail: describe(error) });
    }
  }
  return { endpoints, errors };
}

/** The innermost line of handlers/ in an error's stack. */
function placeOf(error: unknown): { file?: string; line?: number } {
  const stack = String((error as Json)?.stack).replaceAll(`${process.cwd()}/handlers/`, HANDLERS.replace("file://", ""));
  const [, file, line] = /^([^:\n]+):(\d+)/.exec(stack.split(HANDLERS.replace("file://", ""))[1] ?? "") ?? [];
  return file ? { file: `handlers/${decodeURIComponent(file)}`, line: Number(line) } : {};
}

/** One that a turn has caused costs only that turn. After any other, the process cannot be trusted. */
function onStrayError(error: unknown): void {
  const host = here.getStore()?.host;
  if (host && !host.signal.aborted) return host.fail(error);
  if (host) return;
  console.error(formatError(error));
  process.exit(1);
}
