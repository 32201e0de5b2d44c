// One request in a worker: its operations, what it prints, and its answer.

import { Context, type Host, type StepAttempt, here } from "../context.ts";
import { CallError, Cancelled, InvalidInput, type Json, Refusal, StateError, blame, blamed, describe } from "../errors.ts";
import type { Declared } from "../kind.ts";
import type { Channel } from "./channel.ts";
import { formatError } from "./output.ts";
import { Run } from "./run.ts";

/** The host takes 64 operations of a turn at once. */
const OPERATIONS_MAX = 48;
const LINE_CHARACTERS_MAX = 8192;
const ALLOWED_IN_STEPS = ["stream", "spend", "budget_left", "settle"];
const OVER = "this context's turn is over";

let lastOperation = 0;

export class Turn implements Host {
  now: string;
  stretch = 0;
  cancellation?: Error;
  cancelIsFinal?: boolean;
  readonly signal: AbortSignal;
  /** How many operations that the handler's own code has made are without a result. */
  ownUnderWay = 0;
  readonly #channel: Channel;
  readonly #request: Json;
  readonly #run: Run | undefined;
  readonly #over = new AbortController();
  /** By id: what takes each operation's result. */
  readonly #underWay = new Map<number, (result: Json) => void>();
  /** Operations that wait for room. */
  readonly #held: (() => void)[] = [];
  readonly #lines = new Map<string, string>();
  readonly #failed = Promise.withResolvers<never>();
  #onQuiet: (() => void) | undefined;
  #hasAnswered = false;

  constructor(channel: Channel, request: Json) {
    this.now = request.turn.now;
    this.signal = this.#over.signal;
    this.#channel = channel;
    this.#request = request;
    this.#run = request.run && new Run(this);
  }

  /** Runs the handler, and answers the host. */
  async serve(endpoint: Declared): Promise<void> {
    const cx = new Context(this.#request, this);
    const handle = async () => {
      const output = await endpoint.run(this.#request.envelope.input, cx, (operation) => this.operate(operation));
      if (this.cancellation && this.cancelIsFinal) throw this.cancellation;
      // A write that nobody awaited may still be refused, and a call that is under way must be in the record.
      await this.#quiet();
      return output;
    };
    let answer: Json;
    try {
      const body = await Promise.race([here.run({ cx, host: this }, handle), this.#failed.promise]);
      answer = { type: "response", envelope: { body: body ?? null } };
    } catch (error) {
      answer = this.#answerTo(error);
    }
    this.#end();
    await this.#quiet();
    for (const level of this.#lines.keys()) this.log("\n", level);
    try {
      this.send(answer);
    } catch (error) {
      this.send(this.#answerTo(error));
    }
    this.#hasAnswered = true;
  }

  /** The host has ended it: it was too late, or its run has stopped or is to wait. */
  cancel(): void {
    this.#hasAnswered = true;
    this.#underWay.clear();
    this.#end();
  }

  fail(error: unknown): void {
    if (!this.signal.aborted) this.#failed.reject(error);
  }

  send(frame: Json): void {
    if (!this.#hasAnswered) this.#channel.queue({ type: "operation", ...frame, request_id: this.#request.request_id });
  }

  /** Sends an operation that gets a result. Returns its id. */
  ask(operation: Json, onResult: (result: Json) => void): number {
    const id = ++lastOperation;
    this.send({ ...operation, operation_id: id });
    this.#underWay.set(id, onResult);
    return id;
  }

  forget(id: number): void {
    this.#underWay.delete(id);
  }

  takeResult(result: Json): void {
    const onResult = this.#underWay.get(result.operation_id);
    this.#underWay.delete(result.operation_id);
    onResult?.(result);
    this.#held.shift()?.();
    if (this.#onQuiet) setImmediate(this.#onQuiet);
  }

  async operate(operation: Json): Promise<Json> {
    const step = here.getStore()?.step;
    if (step && !ALLOWED_IN_STEPS.includes(operation.op)) {
      throw new StateError(
        "a step cannot use state, reminders or messages, since a replay skips it; return a value, and use that in the handler",
      );
    }
    if (this.signal.aborted || step?.signal.aborted) throw new StateError(step ? "this attempt at the step is over" : OVER);
    this.ownUnderWay += Number(!step);
    const result = await new Promise<Json>((resolve, reject) => {
      const begin = () => {
        try {
          this.ask({ ...operation, step: step?.number }, resolve);
        } catch (error) {
          reject(error);
          this.#held.shift()?.();
        }
      };
      if (this.#underWay.size < OPERATIONS_MAX) begin();
      else this.#held.push(begin);
    }).finally(() => {
      this.ownUnderWay -= Number(!step);
      this.#run?.stir();
    });
    if ("failure" in result) {
      throw blame(new CallError(result.failure.status, result.failure), { operation_id: result.operation_id });
    }
    if ("error" in result) throw new StateError(result.error);
    return result.value;
  }

  perform(operation: Json, work?: (attempt: StepAttempt) => unknown, abort?: AbortSignal): Promise<Json> {
    if (!this.#run) {
      throw new StateError("only a durable handler has steps, sleeps, approvals and signals; add durable: true to its endpoint");
    }
    if (here.getStore()?.step) {
      throw new StateError("a step cannot make calls, wait, or have steps of its own; do that in the handler");
    }
    return this.#run.perform(operation, work, abort);
  }

  log(text: string, level: string): boolean {
    if (this.#hasAnswered) return false;
    const lines = ((this.#lines.get(level) ?? "") + text).split("\n");
    const rest = lines.at(-1)!.length > LINE_CHARACTERS_MAX ? "" : lines.pop();
    if (rest) this.#lines.set(level, rest);
    else this.#lines.delete(level);
    for (const line of lines) this.send({ op: "log", level, message: line.slice(0, LINE_CHARACTERS_MAX).toWellFormed() });
    // At once, since the next thing that the handler does may end the process.
    this.#channel.flush();
    return true;
  }

  #end(): void {
    this.#over.abort(new StateError(OVER));
    this.#held.length = 0;
    this.#run?.end();
  }

  /** Waits until no operation but a run's `next` is without its result. */
  #quiet(): Promise<void> {
    return new Promise((resolve) => {
      this.#onQuiet = () => this.#underWay.size <= Number(this.#run?.hasAsked ?? false) && resolve();
      this.#onQuiet();
    });
  }

  #answerTo(error: unknown): Json {
    if (error instanceof Refusal) {
      const said = { code: error.reason, message: error.message, details: error.details };
      return { type: "response", envelope: { endpoint_error: said } };
    }
    const frame = { type: "error", message: describe(error) };
    if (error instanceof InvalidInput) return { ...frame, code: "invalid_input", details: error.faults };
    if (!(error instanceof Cancelled)) this.log(`${formatError(error)}\n`, "error");
    const details = blamed.get(Object(error));
    return { ...frame, code: details ? "call_failed" : "handler_exception", details };
  }
}
