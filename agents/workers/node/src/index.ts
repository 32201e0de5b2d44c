// What a handler imports. A worker gets the host's own copy, so a handler needs nothing installed.

export { Calls, Context, State, currentContext } from "./context.ts";
export type { ApprovalOptions, Caller, Decision, StepAttempt, StepOptions, Tool } from "./context.ts";
export { CallError, Cancelled, OutcomeUnknown, Refusal, Rejected, StateError, StepError, TimeoutError } from "./errors.ts";
export { Kind } from "./kind.ts";
export type { EndpointOptions, KindOptions, StandardSchema } from "./kind.ts";
