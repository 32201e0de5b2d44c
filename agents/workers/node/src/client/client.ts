// The client, its streams and its runs.

import { setTimeout as sleep } from "node:timers/promises";

import type { Json } from "../errors.ts";
import { Forbidden, Interrupted, Unreachable, refusal } from "./errors.ts";
import type { Chunk, Reply } from "./reply.ts";
import { type CallOptions, type ClientSettings, Transport, settingsOf } from "./transport.ts";

/** A follower goes on after the host has been away for up to this long, as for a restart. */
const OUTAGE_MILLISECONDS_MAX = 60_000;
const AT_REST = ["completed", "failed", "cancelled", "blocked"];

/** Chunks as they come. Once they have ended, `reply` has the answer, whose receipt covers them. */
export class Stream implements AsyncIterable<Chunk> {
  reply!: Reply;
  readonly #messages: AsyncGenerator<Chunk, Reply>;

  constructor(messages: AsyncGenerator<Chunk, Reply>) {
    this.#messages = messages;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Chunk> {
    const messages = this.#messages;
    this.reply ??= yield* messages;
  }

  /** Passes over any chunks that are left, and gives the reply. */
  async finish(): Promise<Reply> {
    for await (const _ of this);
    return this.reply;
  }
}

/** Calls one host as one caller. Share it: calls may run side by side. */
export class Client {
  readonly #transport: Transport;

  constructor(settings: ClientSettings) {
    this.#transport = new Transport(settings);
  }

  /** Finds and trusts a deployment's host, and calls as one of its agents. By default that is `operator`. */
  static fromDir(folder: string, { agent = "operator", ...changes }: { agent?: string } & Partial<ClientSettings> = {}): Client {
    return new Client({ ...settingsOf(folder, agent), ...changes });
  }

  /** Throws Refused unless it succeeds. A `{name}` segment of the path is filled from the input. */
  call<Body = Json>(method: string, path: string, input?: unknown, options: CallOptions = {}): Promise<Reply<Body>> {
    return new Stream(this.#transport.messages(method, path, input, options)).finish();
  }

  /** Like `call`, with the handler's chunks. It follows a run that the call begins to its end. */
  stream(method: string, path: string, input?: unknown, options: CallOptions = {}): Stream {
    const transport = this.#transport;
    async function* messages(): AsyncGenerator<Chunk, Reply> {
      const first = new Stream(transport.messages(method, path, input, options, true));
      let last = 0;
      for await (const chunk of first) {
        last = chunk.number;
        yield chunk;
      }
      const { runId } = first.reply;
      return runId === undefined ? first.reply : outcomeOf(yield* follow(transport, runId, last, options.signal));
    }
    return new Stream(messages());
  }

  /** Begins a run, and returns as soon as the host has stored it. */
  async start(method: string, path: string, input?: unknown, options: CallOptions = {}): Promise<Run> {
    const reply = await this.call(method, path, input, { ...options, headers: { ...options.headers, prefer: "respond-async" } });
    // A repeat of a request whose run has ended is answered with that run's outcome.
    const id = reply.runId ?? reply.receipt.record.run_id;
    if (id === undefined) throw new TypeError(`${method} ${path} has answered, and began no run; use call for it`);
    return this.run(id);
  }

  run(id: string): Run {
    return new Run(this.#transport, id);
  }

  close(): void {
    this.#transport.close();
  }
}

/** One run of a durable handler or a recipe. */
export class Run {
  readonly id: string;
  readonly #transport: Transport;

  constructor(transport: Transport, id: string) {
    this.id = id;
    this.#transport = transport;
  }

  /** As it stands now: its `status`, its `steps`, and any `waiting_for`, `result` or `failure`. */
  show(): Promise<Json> {
    return this.#about("INSPECT", { steps: true });
  }

  /** The same, once it is no longer queued or running. */
  async settled(): Promise<Json> {
    for (;;) {
      const run = await this.show();
      if (!["queued", "running"].includes(run.status)) return run;
      await this.#about("INSPECT", { wait: true, status: "running" });
    }
  }

  /** Waits for its end. Throws Refused if it has failed, was cancelled or is blocked. */
  async result<Body = Json>({ signal }: { signal?: AbortSignal } = {}): Promise<Body> {
    return outcomeOf(await this.follow(2 ** 32 - 1, { signal }).finish()).body;
  }

  /** Its chunks after that number, until it has ended or is blocked. It outlasts a restart. */
  follow(after = 0, { signal }: { signal?: AbortSignal } = {}): Stream {
    return new Stream(follow(this.#transport, this.id, after, signal));
  }

  async signal(name: string, content: unknown = null): Promise<void> {
    await this.#send("NOTIFY", { run_id: this.id, signal: name, content });
  }

  async cancel(): Promise<void> {
    await this.#about("REVOKE");
  }

  /** For a blocked run. Only an operator may. */
  async resume(): Promise<void> {
    await this.#about("REINSTATE");
  }

  /** Accepts the approval that it waits for. The client must be its recipient. */
  approve(reason?: string): Promise<void> {
    return this.#decide("accepted", reason);
  }

  reject(reason?: string): Promise<void> {
    return this.#decide("rejected", reason);
  }

  async #decide(status: string, reason?: string): Promise<void> {
    await this.#send("CONFIRM", { target_id: await this.#escalationId(), status, reason });
  }

  async #escalationId(): Promise<string> {
    const run = await this.settled().catch((error) => (error instanceof Forbidden ? undefined : Promise.reject(error)));
    if (!run) return this.#findAmongOwnEscalations();
    if (run.status !== "waiting_for_approval") throw new Error(`the run is ${run.status}, and waits for no approval`);
    return run.waiting_for[0].escalation_id;
  }

  /** For a recipient, who sees its escalation but may not read the run. */
  async #findAmongOwnEscalations(): Promise<string> {
    for (let headers = {}; ; ) {
      const page = await new Stream(this.#transport.messages("QUERY", "/escalations", undefined, { headers })).finish();
      const found = page.body.escalations.find((escalation: Json) => escalation.run_id === this.id);
      if (found) return found.escalation_id;
      const token = page.headers["continuation-token"];
      if (!token) throw new Error("the run is not waiting for this agent's approval");
      headers = { "continuation-token": token };
    }
  }

  #about(method: string, more: object = {}): Promise<Json> {
    return this.#send(method, { target: "run", run_id: this.id, ...more });
  }

  async #send(method: string, input: object): Promise<Json> {
    return (await new Stream(this.#transport.messages(method, "/", input, {})).finish()).body;
  }
}

async function* follow(transport: Transport, id: string, after: number, signal?: AbortSignal): AsyncGenerator<Chunk, Reply> {
  let lastReached = -Infinity;
  for (;;) {
    const asked = new Stream(transport.messages("INSPECT", "/", { target: "run", run_id: id, after }, { signal }, true));
    try {
      for await (const chunk of asked) {
        after = chunk.number;
        yield chunk;
      }
      if (AT_REST.includes(asked.reply.body.status)) return asked.reply;
      lastReached = performance.now();
    } catch (error) {
      if (error instanceof Interrupted) lastReached = performance.now();
      else if (!(error instanceof Unreachable) || performance.now() - lastReached > OUTAGE_MILLISECONDS_MAX) throw error;
    }
    await sleep(250, undefined, { signal });
  }
}

/** What the request would have got, had it waited. Its receipt is that of the look at the run. */
function outcomeOf(shown: Reply): Reply {
  const { status, result = null, failure, blocked_reason } = shown.body;
  if (status === "completed") return { ...shown, body: result };
  const body = failure ?? { status: 409, reason: "run-blocked", explanation: blocked_reason };
  throw refusal(body.status, body, shown.receipt);
}
