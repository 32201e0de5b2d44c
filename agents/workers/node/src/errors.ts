// How a handler says no, and how it learns that the host did.

import type { Decision } from "./context.ts";

/** JSON whose shape the host has promised, or which only its author knows. */
// oxlint-disable-next-line typescript/no-explicit-any
export type Json = any;

class NamedError extends Error {
  override name = this.constructor.name;
}

/** One of the endpoint's declared errors. The caller gets a 422, and state is rolled back. */
export class Refusal extends NamedError {
  readonly reason: string;
  readonly details: unknown;

  constructor(reason: string, explanation: string = reason.replaceAll("_", " "), details?: unknown) {
    super(explanation);
    this.reason = reason;
    this.details = details;
  }
}

/** A call to another agent was refused, or failed. `body` is all that its response said. */
export class CallError extends NamedError {
  readonly status: number;
  readonly reason: string;
  readonly body: Json;

  constructor(status: number, body: Json) {
    const reason = body?.reason ?? "unexplained";
    super(`${status} ${reason}: ${body?.explanation ?? ""}`);
    this.status = status;
    this.reason = reason;
    this.body = body;
  }
}

/** The host refused a use of state, reminders or messages. The message says why. */
export class StateError extends NamedError {}

/** An approval was rejected, or nobody decided it by its deadline. */
export class Rejected extends NamedError {
  readonly decision: Decision;
  /** Whether the deadline passed with no decision. */
  readonly expired: boolean;
  readonly reason: string;

  constructor(decision: Decision) {
    const expired = !decision.decided_by;
    super(decision.reason ?? (expired ? "nobody decided in time" : "no reason was given"));
    this.decision = decision;
    this.expired = expired;
    this.reason = this.message;
  }
}

/** The run has been cancelled. The handler may still run steps and make calls, to clean up. */
export class Cancelled extends NamedError {}

/** A crash cut off a step that may run at most once, so nobody knows what it did. */
export class OutcomeUnknown extends NamedError {}

/** A step or a signal took longer than its timeout. */
export class TimeoutError extends NamedError {}

/** The host refused an operation of a run, or a step's result. The message says why. */
export class StepError extends NamedError {}

/** The input fits its JSON Schema, but not the other checks of its schema library. */
export class InvalidInput extends NamedError {
  readonly faults: { path: string; message: string }[];

  constructor(faults: { path: string; message: string }[]) {
    super(faults.map(({ path, message }) => `${path}: ${message}`).join("; "));
    this.faults = faults;
  }
}

/** The operation that each error comes from, so that the host can pass its failure on. */
export const blamed = new WeakMap<object, object>();

export function blame<E extends Error>(error: E, operation: object): E {
  blamed.set(error, operation);
  return error;
}

export function describe(error: unknown): string {
  const text = error instanceof Error ? `${error.name}: ${error.message}` : `it threw ${String(error)}`;
  const isConfined = (error as Json)?.code === "EACCES";
  const remedy = isConfined
    ? " (a worker is confined: use TMPDIR, or grant the path in [node] read or write)"
    : "";
  return text.slice(0, 2000).toWellFormed() + remedy;
}
