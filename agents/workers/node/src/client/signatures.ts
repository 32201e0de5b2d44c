// Ed25519 signatures: on a caller's requests, and on what a host sends back.

import { type KeyObject, createHash, createPublicKey, randomBytes, sign, verify } from "node:crypto";

import { Unverified } from "./errors.ts";
import type { Request } from "./wire.ts";

export const sha256 = (data: Buffer | string) => createHash("sha256").update(data).digest("hex");

/** From PEM or base64url. */
export function publicKey(text: string): KeyObject {
  const key = createPublicKey(text.includes("-----") ? text : { format: "jwk", key: { kty: "OKP", crv: "Ed25519", x: text.trim() } });
  if (key.asymmetricKeyType !== "ed25519") throw new TypeError("the signing key is not Ed25519; give the host's keys/signing.pub");
  return key;
}

export const holds = (key: KeyObject, signed: string, signature: string) =>
  verify(null, Buffer.from(signed), key, Buffer.from(signature, "base64url"));

export function checkSignature(key: KeyObject, signed: string, signature: string): void {
  if (!holds(key, signed, signature)) throw new Unverified("its signature does not match its content");
}

export function signRequest({ method, target, headers, body }: Request, key: KeyObject, now: number): string {
  const chain = headers["delegation-chain"];
  const claims = {
    aid: headers["agent-id"],
    as: headers["authority-scope"] ?? null,
    bd: body.length > 0 ? sha256(body) : null,
    dc: chain ? sha256(chain) : null,
    iat: Math.floor(now / 1000),
    m: method,
    n: randomBytes(16).toString("base64url"),
    p: target,
  };
  const parts = [{ alg: "EdDSA", kid: claims.aid }, claims];
  const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
  return `${signed}.${sign(null, Buffer.from(signed), key).toString("base64url")}`;
}

/** The host may have rotated its key. */
export class UnknownKey extends Unverified {}

/** The keys whose signatures count as the host's. */
export class KeySet {
  readonly #byId = new Map<string, KeyObject>();

  get isEmpty(): boolean {
    return this.#byId.size === 0;
  }

  add(text: string): void {
    const key = publicKey(text);
    this.#byId.set(`ed25519-${sha256(Buffer.from(key.export({ format: "jwk" }).x!, "base64url")).slice(0, 16)}`, key);
  }

  named(id: string): KeyObject {
    const key = this.#byId.get(id);
    if (!key) throw new UnknownKey(`it is signed by ${JSON.stringify(id)?.slice(0, 80)}, which is not a key that was given`);
    return key;
  }

  /** The payload of a compact JWS. */
  verify(jws: string): string {
    const [head, payload, signature] = jws.split(".");
    const { alg, kid } = JSON.parse(Buffer.from(head, "base64url").toString());
    if (alg !== "EdDSA") throw new Unverified("its signature is not EdDSA");
    checkSignature(this.named(kid), `${head}.${payload}`, signature);
    return Buffer.from(payload, "base64url").toString();
  }

  /** Takes in each key that one of its own has handed over to. */
  follow(rotations: string[]): void {
    for (const jws of rotations) {
      try {
        const rotation = JSON.parse(this.verify(jws));
        if (rotation.statement === "key-rotation") this.add(rotation.next_key);
      } catch (error) {
        if (!(error instanceof Unverified)) throw error;
      }
    }
  }
}
