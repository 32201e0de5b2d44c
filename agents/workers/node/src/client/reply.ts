// A response whose receipt has been verified.

import { createHash } from "node:crypto";

import type { Json } from "../errors.ts";
import { fromJson } from "../json.ts";
import { type Receipt, Unverified } from "./errors.ts";
import { type KeySet, sha256 } from "./signatures.ts";
import type { Headers, Request, Response } from "./wire.ts";

export type { Receipt };

export interface Reply<Body = Json> {
  status: number;
  body: Body;
  /** By their names in lower case. */
  headers: Headers;
  receipt: Receipt;
  /** The run that the call began, if that has not ended yet. */
  runId?: string;
}

/** A provisional part of an answer. A run can be followed again from its number. */
export interface Chunk {
  number: number;
  value: Json;
}

/** A stream's `result_hash` covers each body, after its length. */
export class StreamHash {
  count = 0;
  readonly #hash = createHash("sha256");

  add(body: Buffer): void {
    this.#hash.update(lengthOf(body)).update(body);
    this.count += 1;
  }

  result(last: Buffer): string {
    return this.count > 0 ? this.#hash.copy().update(lengthOf(last)).update(last).digest("hex") : sha256(last);
  }
}

export function verifyReceipt(request: Request, chunks: StreamHash, response: Response, keys: KeySet): Receipt {
  const jws = response.headers["attribution-record"];
  if (jws === undefined) throw new Unverified("the receipt is missing");
  const record = JSON.parse(keys.verify(jws));
  const auditId = sha256(jws);
  // A host that refuses a frame has not read the request, and cannot speak of it.
  const isUnread = record.method === undefined && response.status >= 400;
  const isMalformed = response.status === 400 && !record.request_id;
  const asked = Buffer.concat([Buffer.from(`${request.method} ${request.target}\n`), request.body]);
  const checks = {
    "Audit-ID": response.headers["audit-id"] === auditId,
    "Response-ID": response.headers["response-id"] === record.response_id,
    status: record.status === response.status,
    "response body": record.result_hash === chunks.result(response.body) && (record.chunks ?? 0) === chunks.count,
    request: isUnread || record.request_hash === sha256(asked),
    caller: isUnread || record.caller_agent_id === request.headers["agent-id"],
    "Request-ID": isUnread || isMalformed || record.request_id === request.headers["request-id"],
  };
  const failed = Object.entries(checks).find(([, holds]) => !holds);
  if (failed) throw new Unverified(`the receipt does not match the ${failed[0]}`);
  return { auditId, jws, record };
}

export function readBody({ headers, body }: Response): Json {
  if (body.length === 0) return null;
  return (headers["content-type"] ?? "json").includes("json") ? fromJson(body.toString()) : body;
}

function lengthOf(body: Buffer): Buffer {
  const length = Buffer.alloc(8);
  length.writeBigUInt64BE(BigInt(body.length));
  return length;
}
