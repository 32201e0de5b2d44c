// Signed documents, checked on their own terms whenever a reply holds one.

import type { Json } from "../errors.ts";
import { Unverified } from "./errors.ts";
import type { Reply } from "./reply.ts";
import { type KeySet, checkSignature, holds, publicKey, sha256 } from "./signatures.ts";
import type { Request } from "./wire.ts";

/** An older Namespace Document could hide a revocation. */
const NAMESPACE_FRESH_MILLISECONDS = 300_000;

/** What a reply must be follows from what was asked, not from what the host calls it. */
export function checkDocument(request: Request, { body, headers, receipt }: Reply, keys: KeySet, now: number): void {
  const [path, query] = request.target.split("?");
  const asked = { ...Object.fromEntries(new URLSearchParams(query)), ...JSON.parse(request.body.toString() || "{}") };
  const [, label, below = ""] = /^\/agents\/([^/]+)(.*)$/.exec(path) ?? [];
  // An id in the request is authoritative. A name means whichever agent the receipt says.
  const id = [label, asked.agent_id].find((each) => /^[0-9a-f]{64}$/.test(each));
  const expected = id ?? receipt.record.target_agent_id ?? receipt.record.agent_id;
  const isTheAgent = label !== undefined && below === "";
  let found = expected;
  if (request.method === "DESCRIBE") {
    if (headers["content-type"]?.includes(".identity+")) found = checkIdentity(body);
  } else if (path === "/genesis" || below === "/genesis" || (isTheAgent && asked.format === "certificate")) {
    found = checkGenesis(body);
  } else if (below === "/status" || (isTheAgent && asked.format === "status")) {
    checkHostsSignature(body, keys);
    found = body.canonical_id;
  } else if (path === "/agents" && asked.format === "namespace") {
    checkHostsSignature(body, keys);
    const isFresh = Math.abs(now - Date.parse(body.generated_at)) <= NAMESPACE_FRESH_MILLISECONDS;
    if (body.document_type !== "agtp-namespace" || !isFresh) {
      throw new Unverified("the Namespace Document is stale; ask again, and check both clocks");
    }
  } else if (path === "/" && body.manifest_signature) {
    if (keys.verify(body.manifest_signature) !== canonical(without(body, "manifest_signature"))) {
      throw new Unverified("the manifest's signature does not match its content");
    }
  } else if (isTheAgent && asked.format !== "agent-card") {
    found = checkIdentity(body);
  }
  if (found !== expected) throw new Unverified(`the document is that of ${found}, not of ${expected}`);
}

function checkGenesis(genesis: Json): string {
  const isReference = "agtp_genesis_version" in genesis;
  const write = isReference ? referenceForm : canonical;
  const signed = without(genesis, "signature");
  checkSignature(publicKey(genesis.issuer_public_key), write(signed), genesis.signature);
  const id = sha256(write(isReference ? signed : without(signed, "agent_id", "log_inclusion_proof")));
  if ((genesis.agent_id ?? id) !== id) throw new Unverified("the Genesis has an agent_id that is not its hash");
  return id;
}

function checkIdentity(document: Json): string {
  if (["issuer", "issuer_public_key", "signature"].some((field) => `manifest_${field}` in document)) {
    const key = publicKey(document.manifest_issuer_public_key);
    const signed = without(document, "manifest_signature");
    if (!holds(key, canonical(signed), document.manifest_signature)) checkSignature(key, referenceForm(signed), document.manifest_signature);
  }
  return document.agent_id;
}

function checkHostsSignature(document: Json, keys: KeySet): void {
  checkSignature(keys.named(document.signature.key_id), canonical(without(document, "signature")), document.signature.value);
}

function without(document: Json, ...fields: string[]): Json {
  return Object.fromEntries(Object.entries(document).filter(([name]) => !fields.includes(name)));
}

/** RFC 8785. */
function canonical(value: Json): string {
  if (Array.isArray(value)) return `[${value.map(canonical).join(",")}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const fields = Object.keys(value).toSorted().map((name) => `${JSON.stringify(name)}:${canonical(value[name])}`);
  return `{${fields.join(",")}}`;
}

/** The reference implementation writes only ASCII. */
function referenceForm(value: Json): string {
  return canonical(value).replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
