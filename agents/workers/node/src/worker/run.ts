// A durable handler's side of its run.
//
// The handler begins operations. Once it has nothing more to do, the worker asks the host for one event,
// and hands that over. So a replay, which gets the same events, runs the handler's code in the same order.

import { type StepAttempt, here } from "../context.ts";
import {
  CallError,
  Cancelled,
  type Json,
  OutcomeUnknown,
  Refusal,
  Rejected,
  StateError,
  StepError,
  TimeoutError,
  blame,
  describe,
} from "../errors.ts";
import { toJson } from "../json.ts";

/** What a run needs of its turn. */
interface RunsTurn {
  now: string;
  stretch: number;
  cancellation?: Error;
  ownUnderWay: number;
  send(frame: Json): void;
  ask(operation: Json, onResult: (result: Json) => void): number;
  forget(id: number): void;
}

interface Operation {
  end(outcome: Json): void;
  /** The rest is for a step. */
  start(start: Json): void;
  attempt?: AbortController;
}

const KNOWN_ERRORS: Record<string, { prototype: object }> = {
  CallError, RangeError, ReferenceError, Refusal, StateError, SyntaxError, TypeError, URIError,
};

export class Run {
  readonly #turn: RunsTurn;
  readonly #open = new Map<number, Operation>();
  #begun = 0;
  /** The id of the `next` that has not been answered. */
  #asked: number | undefined;
  #willLook = false;
  #isOver = false;

  constructor(turn: RunsTurn) {
    this.#turn = turn;
  }

  get hasAsked(): boolean {
    return this.#asked !== undefined;
  }

  perform(operation: Json, work?: (attempt: StepAttempt) => unknown, abort?: AbortSignal): Promise<Json> {
    abort?.throwIfAborted();
    // The run goes on elsewhere, or later, so this pass goes no further.
    if (this.#isOver) return new Promise(() => {});
    this.#turn.send({ op: "begin", ...operation });
    const number = ++this.#begun;
    const place = here.getStore()!;
    const { promise, resolve, reject } = Promise.withResolvers<Json>();
    let cause: unknown;
    const own: Operation = {
      end: resolve,
      start: async ({ attempt, key, traceparent }) => {
        own.attempt?.abort(new TimeoutError("the step's attempt has timed out"));
        const { signal } = (own.attempt = new AbortController());
        const step = { number, key, traceparent, signal };
        const finish = { op: "finish", number, attempt };
        let said: Json;
        try {
          said = { value: (await here.run({ ...place, step }, work!, step)) ?? null };
        } catch (error) {
          cause = error;
          said = { raised: toStored(error) };
        }
        if (signal.aborted) return;
        try {
          this.#turn.send({ ...finish, ...said });
        } catch (error) {
          this.#turn.send({ ...finish, invalid: describe(error) });
        }
      },
    };
    this.#open.set(number, own);
    const abandon = () => {
      if (!this.#open.delete(number) || this.#isOver) return;
      this.#turn.send({ op: "abandon", number });
      reject(abort?.reason);
    };
    abort?.addEventListener("abort", abandon, { once: true });
    this.stir();
    const result = promise.then((outcome) => {
      abort?.removeEventListener("abort", abandon);
      if ("value" in outcome) return outcome.value;
      // Rebuilt even in the first pass, so that a replay catches just the same.
      if ("raised" in outcome) throw fromStored(outcome.raised, cause);
      const error = blame(errorOf(outcome, operation.kind === "call"), { number });
      if (error instanceof Cancelled) this.#turn.cancellation ??= error;
      throw error;
    });
    // The handler may await it later, or not at all once it has lost a race.
    result.catch(() => {});
    return result;
  }

  /** Has the worker look whether the handler is idle, once all that is ready now has run. */
  stir(): void {
    if (this.#willLook) return;
    this.#willLook = true;
    setImmediate(() => {
      this.#willLook = false;
      if (this.#open.size > 0 && !this.hasAsked && this.#turn.ownUnderWay === 0 && !this.#isOver) {
        this.#asked = this.#turn.ask({ op: "next" }, (result) => this.#take(result));
      }
    });
  }

  end(): void {
    this.#isOver = true;
    if (this.#asked !== undefined) this.#turn.forget(this.#asked);
    this.#asked = undefined;
    for (const own of this.#open.values()) own.attempt?.abort(new StateError("the run has stopped here"));
  }

  #take({ value: event, error }: Json): void {
    this.#asked = undefined;
    for (const start of event?.start ?? []) this.#open.get(start.number)?.start(start);
    if (event?.ended) {
      this.#turn.now = event.ended.now;
      this.#turn.stretch += 1;
      this.#close(event.ended.number, event.ended.outcome);
    }
    for (const number of error ? this.#open.keys() : []) this.#close(number, { failure: { explanation: error } });
    this.stir();
  }

  #close(number: number, outcome: Json): void {
    const own = this.#open.get(number);
    this.#open.delete(number);
    own?.attempt?.abort(new StateError("this attempt at the step is over"));
    own?.end(outcome);
  }
}

function errorOf({ failure }: Json, isACall: boolean): Error {
  if (!failure) return new Cancelled("the run was cancelled");
  if (isACall) return new CallError(failure.status, failure);
  if (failure.decision) return new Rejected(failure.decision);
  if (["step-timed-out", "signal-timed-out"].includes(failure.reason)) return new TimeoutError(failure.explanation);
  return new (failure.reason === "outcome-unknown" ? OutcomeUnknown : StepError)(failure.explanation);
}

/** What is stored of a step's error: its name, its message, and those of its fields that are JSON. */
function toStored(thrown: unknown): Json {
  const error = thrown instanceof Error ? thrown : new Error(String(thrown));
  const isSmallJson = ([, value]: [string, unknown]) => {
    try {
      return toJson(value).length < 16 * 1024;
    } catch {
      return false;
    }
  };
  const fields = Object.fromEntries(Object.entries(error).filter(isSmallJson));
  const name = error.name === "Error" ? error.constructor.name : error.name;
  const isFinal = error instanceof Refusal || fields.isRetryable === false;
  return { message: describe(error), final: isFinal, data: { ...fields, name, message: error.message.toWellFormed() } };
}

function fromStored({ message, data }: Json, cause: unknown): Error {
  const error = Object.assign(new Error(message, cause === undefined ? {} : { cause }), data);
  return Object.hasOwn(KNOWN_ERRORS, error.name) ? Object.setPrototypeOf(error, KNOWN_ERRORS[error.name].prototype) : error;
}
