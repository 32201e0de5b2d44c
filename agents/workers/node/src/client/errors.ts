// How a call can fail.

import { CallError, type Json } from "../errors.ts";

/** The host's signed record of one request and its response. */
export interface Receipt {
  auditId: string;
  /** What was signed. Keep it, and `agtp-host audit verify --receipt` can hold the host to it. */
  jws: string;
  /** Its fields, such as `agent_id`, `sequence` and `issued_at`. */
  record: Json;
}

/** The host said no, and signed for that. */
export class Refused extends CallError {
  readonly receipt: Receipt;

  constructor(status: number, body: Json, receipt: Receipt) {
    super(status, body);
    this.receipt = receipt;
  }
}

/** 401: the caller is unknown, unproven or out of service. */
export class Unauthenticated extends Refused {}
/** 403, 455 or 262: the caller may not do this, or has not claimed the scope for it. */
export class Forbidden extends Refused {}
/** 404, 405 or 410: there is no such agent, endpoint or run. */
export class NotFound extends Refused {}
/** The request is malformed, or its input does not fit the endpoint's schema. */
export class InvalidRequest extends Refused {}
/** 422 with one of the endpoint's own errors as its `reason`. */
export class DeclaredError extends Refused {}
/** 429 or 503: the host or the agent cannot take the request now. */
export class Busy extends Refused {}

/** A reply's receipt or signed document does not hold. Do not trust that reply. */
export class Unverified extends Error {
  override name = "Unverified";
}

/** No connection could be made, so nothing was sent. */
export class Unreachable extends Error {
  override name = "Unreachable";
}

/** The connection was lost after the request had left, so it may have taken effect. */
export class Interrupted extends Error {
  override name = "Interrupted";
  /** Repeat the call with this key to learn its outcome, with no second effect. */
  idempotencyKey?: string;
}

const BY_STATUS: [typeof Refused, number[]][] = [
  [Unauthenticated, [401]],
  [Forbidden, [262, 403, 455]],
  [NotFound, [404, 405, 410]],
  [InvalidRequest, [400, 459, 460]],
  [DeclaredError, [422]],
  [Busy, [429, 503]],
];

export function refusal(status: number, body: Json, receipt: Receipt): Refused {
  const kind = body?.reason === "invalid-input" ? InvalidRequest : BY_STATUS.find(([, all]) => all.includes(status))?.[0];
  return new (kind ?? Refused)(status, body, receipt);
}
