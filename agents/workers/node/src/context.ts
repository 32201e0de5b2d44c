// A handler's view of its turn. Everything here is done by the host, as an operation.

import { AsyncLocalStorage } from "node:async_hooks";
import { createHash, randomBytes } from "node:crypto";

import { CallError, type Json, StateError } from "./errors.ts";

/** Seconds, or a text like "90s" or "4h". */
export type Duration = number | string;

export interface Caller {
  id: string;
  scope: string[];
  proof: string;
  /** Whom it acts for, if an OAuth token has proven that. */
  principal: string | null;
  /** Whether its claim covers a scope. A final `*` covers one or more segments. */
  hasScope(scope: string): boolean;
}

export interface StepOptions {
  /** 600 seconds by default. */
  timeout?: Duration;
  retries?: number;
  /** Throws OutcomeUnknown after a crash, in place of running again. */
  atMostOnce?: boolean;
}

export interface StepAttempt {
  /** For an outside API. It is the same each time that this step runs. */
  key: string;
  /** Aborted when the step has timed out, or its run is cancelled. */
  signal: AbortSignal;
  traceparent: string | null;
}

export interface WaitOptions {
  /** Ends the wait, as for the loser of a `Promise.race`. */
  abort?: AbortSignal;
}

export interface EscalationOptions {
  recipient?: string;
  priority?: "urgent" | "normal" | "low";
  deadline?: Duration | Date;
}

export type ApprovalOptions = EscalationOptions & WaitOptions;

export interface Decision {
  escalation_id: string;
  decided_by: string | null;
  decided_by_name: string | null;
  principal_id: string | null;
  reason: string | null;
  attestation: string | null;
  decided_at: string;
}

/** An endpoint that the turn's caller may call. */
export interface Tool {
  /** `AGENT__ACTION`, which any model accepts as a name. */
  name: string;
  description: string;
  inputSchema: Json;
  impact: "informational" | "reversible" | "irreversible";
  /** Calls it on the caller's behalf. A refusal is returned as `{ error }`, for the model to read. */
  call(input: object): Promise<Json>;
}

/** What does a turn's operations. */
export interface Host {
  /** The time that the handler sees. */
  now: string;
  /** How many operations of its run have ended. */
  stretch: number;
  /** The error with which the handler has heard that its run is cancelled. */
  cancellation?: Error;
  /** Whether a cancelled run ends as cancelled even if its handler returns. */
  cancelIsFinal?: boolean;
  /** Aborted when the turn is over. */
  signal: AbortSignal;
  operate(operation: Json): Promise<Json>;
  /** Begins an operation of the run, and gives its outcome. `work` is a step's function. */
  perform(operation: Json, work?: (attempt: StepAttempt) => unknown, abort?: AbortSignal): Promise<Json>;
  /** Takes what the handler has printed. Returns false if its turn is over. */
  log(text: string, level: string): boolean;
  /** Ends the turn with an error that nothing has caught. */
  fail(error: unknown): void;
}

/** Set for a handler's code, and for all that it starts. */
export const here = new AsyncLocalStorage<{ cx: Context; host: Host; step?: StepAttempt & { number: number } }>();

/** The context of the handler that is running, for code that was not handed it. */
export function currentContext(): Context | undefined {
  return here.getStore()?.cx;
}

/** The agent's durable keys and JSON values. Writes commit with the turn, or not at all. */
export class State {
  readonly #operate: (operation: Json) => Promise<Json>;

  constructor(operate: (operation: Json) => Promise<Json>) {
    this.#operate = operate;
  }

  /** A copy of the key's value: `put` it again after changing it. */
  async get<T = Json>(key: string): Promise<T | undefined> {
    return (await this.#operate({ op: "state_get", key }))[0];
  }

  async put(key: string, value: unknown): Promise<void> {
    await this.#operate({ op: "state_put", key, value: value ?? null });
  }

  async delete(key: string): Promise<void> {
    await this.#operate({ op: "state_delete", key });
  }

  /** The keys that begin with `prefix`, in order, with their values. */
  async *scan<T = Json>(prefix = ""): AsyncGenerator<[string, T]> {
    let page: [string, T][] = [];
    do {
      page = await this.#operate({ op: "state_scan", prefix, after: page.at(-1)?.[0] });
      yield* page;
    } while (page.length > 0);
  }
}

/** Calls to other agents under one identity. They are never rolled back. */
export class Calls {
  readonly #host: Host;
  readonly #isDurable: boolean;
  readonly #onBehalf: boolean;

  constructor(host: Host, isDurable: boolean, onBehalf: boolean) {
    this.#host = host;
    this.#isDurable = isDurable;
    this.#onBehalf = onBehalf;
  }

  /**
   * Gives the body, or throws CallError. A `{name}` segment of the path is filled from the input.
   * `scope` claims less than all. In a durable handler it takes effect exactly once.
   */
  call<T = Json>(method: string, path: string, input?: object, options: { scope?: string[] } = {}): Promise<T> {
    const call = { method, path, input, scope: options.scope, on_behalf: this.#onBehalf };
    return this.#isDurable ? this.#host.perform({ kind: "call", ...call }) : this.#host.operate({ op: "call", ...call });
  }
}

/** The second argument of a handler. Its own `call` is made as the agent itself. */
export class Context extends Calls {
  readonly caller: Caller;
  readonly agentId: string;
  readonly agentName: string;
  readonly sessionId: string | null;
  readonly taskId: string | null;
  readonly settings: Json;
  /** The reminder that started this turn, and how many more times it fell due meanwhile. */
  readonly reminder: { name: string; missed: number } | null;
  /** The id of the run, if the handler is durable. */
  readonly runId: string | null;
  /** The verified chain that the request came under. */
  readonly delegationChain: string | null;
  readonly state: State;
  /** This agent's keys in the request's session, which go when that ends. */
  readonly session: State | null;
  /** Calls as this turn's caller, with no more than the scope of its request. */
  readonly onBehalf: Calls;
  readonly #host: Host;
  readonly #traceparent: string | null;
  readonly #seed: string | undefined;
  readonly #draws = new Map<string, [number, number]>();

  constructor({ envelope, turn, trust, run }: Json, host: Host) {
    super(host, Boolean(run), false);
    const scope: string[] = envelope.authority_scope;
    const hasScope = (wanted: string) => scope.some((held) => covers(held, wanted));
    this.caller = { id: envelope.agent_id, scope, proof: trust.method, principal: envelope.principal_id, hasScope };
    this.agentId = turn.agent_id;
    this.agentName = turn.agent_name;
    this.sessionId = envelope.session_id;
    this.taskId = envelope.task_id;
    this.settings = turn.settings;
    this.reminder = turn.reminder;
    this.runId = run?.id ?? null;
    this.delegationChain = turn.delegation_chain;
    this.state = new State((operation) => host.operate(operation));
    this.session = turn.has_session ? new State((operation) => host.operate({ ...operation, session: true })) : null;
    this.onBehalf = new Calls(host, Boolean(run), true);
    this.#host = host;
    this.#traceparent = turn.traceparent;
    this.#seed = run?.seed;
  }

  /** The host's time when the turn began. In a run, when its last operation ended. In a step, the real time. */
  get now(): Date {
    return here.getStore()?.step ? new Date() : new Date(this.#host.now);
  }

  /** The W3C `traceparent` of this turn's or step's span. */
  get traceparent(): string | null {
    return here.getStore()?.step?.traceparent ?? this.#traceparent;
  }

  /** Aborted when the turn or the step is over. Give it to `fetch`, so that nothing goes on for nobody. */
  get abortSignal(): AbortSignal {
    return here.getStore()?.step?.signal ?? this.#host.signal;
  }

  /** A random number from 0 up to 1. A replay gets the same one. */
  random(): number {
    return Number(this.#draw("random").readBigUInt64BE() >> 11n) / 2 ** 53;
  }

  /** A random UUID. A replay gets the same one. */
  uuid(): string {
    const bytes = this.#draw("uuid");
    bytes[6] = (bytes[6] & 0x0f) | 0x40;
    bytes[8] = (bytes[8] & 0x3f) | 0x80;
    return bytes.toString("hex").replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  }

  /**
   * Runs `work`, and stores its JSON result or its error. A stored step never runs again. One that a
   * crash cut off runs again with the same `key`.
   */
  step<T>(name: string, work: (attempt: StepAttempt) => T | Promise<T>, options: StepOptions = {}): Promise<T> {
    if (typeof work !== "function") throw new TypeError("a step takes a function: cx.step(name, () => work())");
    const { timeout, retries, atMostOnce } = options;
    return this.#host.perform({ kind: "step", name, timeout, retries, at_most_once: atMostOnce }, work);
  }

  /** Waits, through any restarts. The agent and the worker are free meanwhile. */
  sleep(time: Duration, { abort }: WaitOptions = {}): Promise<void> {
    return this.#host.perform({ kind: "sleep", seconds: time }, undefined, abort);
  }

  /** Raises an escalation, and gives its decision once it is accepted. Otherwise it throws Rejected. */
  approval(reason: string, context: unknown, { abort, ...options }: ApprovalOptions = {}): Promise<Decision> {
    return this.#host.perform({ kind: "approval", reason, context: context ?? null, ...options }, undefined, abort);
  }

  /** The content of the next signal of this name. Past `timeout` it throws TimeoutError. */
  signal<T = Json>(name: string, { timeout, abort }: { timeout?: Duration } & WaitOptions = {}): Promise<T> {
    return this.#host.perform({ kind: "signal", name, timeout }, undefined, abort);
  }

  /** The endpoints of these agents that this turn's caller may call, as tools for a model. */
  async tools(...agents: string[]): Promise<Tool[]> {
    const tools: Tool[] = [];
    for (const agent of agents) {
      for (const tool of await this.onBehalf.call("DISCOVER", "/agents/{agent}/tools", { agent, callable: true })) {
        const call = (input: object) => this.onBehalf.call(tool.method, tool.path, input).catch(forTheModel);
        const { name, description, input_schema: inputSchema } = tool;
        tools.push({ name, description, inputSchema, impact: tool.semantic.impact, call });
      }
    }
    return tools;
  }

  /** Has one of this agent's own endpoints called later, in place of any reminder of that name. Times are seconds. */
  async remind(
    name: string,
    method: string,
    path: string,
    input: object | undefined,
    when: { after?: number; at?: Date; every?: number },
  ): Promise<void> {
    await this.#host.operate({ op: "remind", name, method, path, input, ...when });
  }

  async cancelReminder(name: string): Promise<void> {
    await this.#host.operate({ op: "cancel_reminder", name });
  }

  /** Puts a notification in an inbox if the turn commits, and gives its id. */
  notify(
    recipient: string,
    content: unknown,
    options: { urgency?: string; guarantee?: string; expiry?: Duration | Date } = {},
  ): Promise<string> {
    const { urgency = "informational", guarantee = "at_least_once", expiry } = options;
    const notice = { recipient, content: content ?? null, urgency, delivery_guarantee: guarantee, expiry };
    return this.#host.operate({ op: "notify", ...notice });
  }

  /** Hands a decision to someone else if the turn commits. The outcome comes to this agent's `NOTIFY /`. */
  escalate(reason: string, context: unknown, options: EscalationOptions = {}): Promise<string> {
    return this.#host.operate({ op: "escalate", reason, context: context ?? null, ...options });
  }

  /** Sends a provisional part of the answer, and gives whether anyone is listening. */
  stream(chunk: unknown): Promise<boolean> {
    return this.#host.operate({ op: "stream", chunk: chunk ?? null });
  }

  /** Reports a cost, such as "tokens=120". Past the budget, the turn fails with 456. */
  async spend(cost: string): Promise<void> {
    await this.#host.operate({ op: "spend", cost });
  }

  /** What is left of the request's `Budget-Limit`, written like that header. */
  budgetLeft(): Promise<string | null> {
    return this.#host.operate({ op: "budget_left" });
  }

  /** Waits until all that this turn has read is on disk. Call it before acting outside. */
  async settle(): Promise<void> {
    await this.#host.operate({ op: "settle" });
  }

  #draw(what: string): Buffer {
    if (this.#seed === undefined || here.getStore()?.step) return randomBytes(16);
    const [stretch, count] = this.#draws.get(what) ?? [-1, 0];
    const place: [number, number] = [this.#host.stretch, stretch === this.#host.stretch ? count + 1 : 0];
    this.#draws.set(what, place);
    return createHash("sha256").update(`${this.#seed} ${what} ${place.join(" ")}`).digest().subarray(0, 16);
  }
}

/** The context, if this is a durable handler's own code, outside any step. */
export function currentRun(): Context | undefined {
  const place = here.getStore();
  return place?.cx.runId && !place.step ? place.cx : undefined;
}

export function requireContext(): Context {
  const cx = currentContext();
  if (!cx) throw new StateError("this needs a handler's turn; call it from a handler");
  return cx;
}

function covers(held: string, wanted: string): boolean {
  if (wanted === "inspect:all") return held === wanted;
  const have = held.split(":");
  const want = wanted.split(":");
  const fits = have.at(-1) === "*" ? want.length >= have.length : want.length === have.length;
  return fits && have.every((part, place) => part === "*" || part === want[place]);
}

function forTheModel(error: unknown): { error: string } {
  if (error instanceof CallError) return { error: error.message };
  throw error;
}
