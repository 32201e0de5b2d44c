// One caller's requests to one host: pooled connections, receipts, and the repeats that are safe.

import { type KeyObject, X509Certificate, createPrivateKey, randomUUID } from "node:crypto";
import { existsSync, readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { ConnectionOptions } from "node:tls";

import type { Json } from "../errors.ts";
import { fromJson, toJson } from "../json.ts";
import { checkDocument } from "./documents.ts";
import { Interrupted, Refused, Unreachable, Unverified, refusal } from "./errors.ts";
import { type Chunk, type Reply, StreamHash, readBody, verifyReceipt } from "./reply.ts";
import { KeySet, UnknownKey, signRequest } from "./signatures.ts";
import { Connection, type Headers, type Request, type Response, encode, isChunk, isSuccess } from "./wire.ts";

const PORT_DEFAULT = 4480;
/** Before each repeat of a request whose connection was lost. Together they outlast a restart. */
const PAUSES = [0, 250, 1000, 2000, 4000];
const RETRY_AFTER_SECONDS_MAX = 5;
const BUSY_REPEATS_MAX = 3;
const IDLE_CONNECTIONS_MAX = 64;
/** Half the time after which a host closes an idle connection by default. */
const IDLE_MILLISECONDS_MAX = 30_000;
/** These change nothing, so they need no key to be repeated. */
const SAFE_METHODS = ["QUERY", "DISCOVER", "DESCRIBE", "INSPECT", "SUMMARIZE", "PLAN"];

/** Keys and certificates are PEM texts. */
export interface ClientSettings {
  /** `HOST:PORT`. */
  address: string | (() => string);
  agentId?: string;
  /** The agent's private key. */
  key?: string;
  /** What it claims. */
  scope?: string[];
  /** The host's own certificate. Without it, `ca` is trusted, or else the system's authorities. */
  certificate?: string;
  ca?: string;
  /** The keys that check receipts. Without any, they are taken from the host's manifest. */
  signingKeys?: string[];
  /** Milliseconds since 1970. */
  clock?: () => number;
}

export interface CallOptions {
  /** What to claim, if not the caller's whole grant. */
  scope?: string[];
  /** By default a new one, for any method that may change something. */
  idempotencyKey?: string;
  headers?: Record<string, string>;
  /** Gives up on the reply. By default the endpoint's own deadline decides. */
  signal?: AbortSignal;
}

export class Transport {
  readonly #settings: ClientSettings;
  readonly #key: KeyObject | undefined;
  readonly #tls: ConnectionOptions;
  readonly #keys = new KeySet();
  readonly #clock: () => number;
  readonly #idle: Connection[] = [];

  constructor(settings: ClientSettings) {
    const { key, certificate, ca, signingKeys = [], clock = Date.now } = settings;
    this.#settings = settings;
    this.#key = key === undefined ? undefined : createPrivateKey(key);
    this.#clock = clock;
    signingKeys.forEach((each) => this.#keys.add(each));
    // A pinned certificate is the host's own, so it holds under any of the host's addresses.
    const pinned = certificate && new X509Certificate(certificate).toString();
    this.#tls = pinned ? { ca: pinned, allowPartialTrustChain: true, checkServerIdentity: () => undefined } : { ca };
  }

  /** Yields any chunks, and returns the reply. Throws Refused for a reply that is no success. */
  async *messages(method: string, path: string, input: unknown, options: CallOptions, wantsStream = false): AsyncGenerator<Chunk, Reply> {
    const given = Object.entries(options.headers ?? {}).map(([name, value]) => [name.toLowerCase(), value]);
    const headers: Headers = { ...this.#callersHeaders(options.scope), ...Object.fromEntries(given) };
    if (options.idempotencyKey || !SAFE_METHODS.includes(method)) headers["idempotency-key"] ??= options.idempotencyKey ?? randomUUID();
    if (wantsStream) headers["accept-stream"] = "true";
    const { target, body } = fill(path, fromJson(toJson(input)));
    const pauses = [...PAUSES];
    let lost: Interrupted | undefined;
    for (let busyRepeats = 0; ; ) {
      const request = this.#request(method, target, headers, body);
      const chunks = new StreamHash();
      let last: Response | undefined;
      try {
        for await (last of this.#exchange(request, options.signal)) {
          if (!(wantsStream && isChunk(last))) continue;
          chunks.add(last.body);
          yield { number: Number(last.headers["continuation-token"]), value: readBody(last) };
        }
        return await this.#verify(request, chunks, last!);
      } catch (error) {
        options.signal?.throwIfAborted();
        if (error instanceof Interrupted) lost = Object.assign(error, { idempotencyKey: headers["idempotency-key"] });
        const isLost = lost !== undefined && (error === lost || error instanceof Unreachable);
        const isBusy = error instanceof Refused && busyRepeats++ < BUSY_REPEATS_MAX;
        const pause = isLost ? pauses.shift() : isBusy ? busyFor(error, last!) : undefined;
        if (pause === undefined || chunks.count > 0) throw isLost ? lost : error;
        await sleep(pause, undefined, { signal: options.signal });
      }
    }
  }

  close(): void {
    this.#idle.splice(0).forEach((connection) => connection.close());
  }

  #callersHeaders(scope = this.#settings.scope ?? []): Headers {
    const { agentId } = this.#settings;
    return agentId ? { "agent-id": agentId, "authority-scope": scope.join(", ") } : {};
  }

  #request(method: string, target: string, headers: Headers, body: Buffer): Request {
    const request: Request = { method, target, headers: { "request-id": randomUUID(), ...headers }, body };
    if (body.length > 0) request.headers["content-type"] ??= "application/vnd.agtp+json";
    if (this.#key && headers["agent-id"]) request.headers["request-signature"] = signRequest(request, this.#key, this.#clock());
    return request;
  }

  async *#exchange(request: Request, signal?: AbortSignal): AsyncGenerator<Response> {
    const encoded = encode(request);
    const connection = await this.#connect();
    const close = () => connection.close();
    let isReusable = false;
    signal?.addEventListener("abort", close);
    try {
      signal?.throwIfAborted();
      connection.send(encoded);
      for (let isLast = false; !isLast; ) {
        const response = await connection.read();
        isLast = !(isChunk(response) && "accept-stream" in request.headers);
        isReusable = isLast && response.headers.connection !== "close";
        yield response;
      }
    } finally {
      signal?.removeEventListener("abort", close);
      if (isReusable && this.#idle.length < IDLE_CONNECTIONS_MAX) {
        connection.rest();
        this.#idle.push(connection);
      } else close();
    }
  }

  async #connect(): Promise<Connection> {
    for (let connection; (connection = this.#idle.pop()); connection.close()) {
      if (connection.isAlive && performance.now() - connection.idleSince < IDLE_MILLISECONDS_MAX) return connection;
    }
    const { address } = this.#settings;
    const text = typeof address === "string" ? address : address();
    const { hostname, port } = new URL(text.includes("://") ? text : `agtp://${text}`);
    const host = { "0.0.0.0": "127.0.0.1", "[::]": "::1" }[hostname] ?? hostname.replace(/^\[|\]$/g, "");
    return Connection.open(host, Number(port || PORT_DEFAULT), this.#tls);
  }

  async #verify(request: Request, chunks: StreamHash, response: Response): Promise<Reply> {
    const verify = async () => verifyReceipt(request, chunks, response, this.#keys);
    try {
      const receipt = await verify().catch((error) => (error instanceof UnknownKey ? this.#learnKeys().then(verify) : Promise.reject(error)));
      const { status, headers } = response;
      const body = readBody(response);
      if (!isSuccess(response)) throw refusal(status, body, receipt);
      const reply = { status, body, headers, receipt, runId: status === 202 ? body?.run_id : undefined };
      if (["DISCOVER", "DESCRIBE"].includes(request.method)) checkDocument(request, reply, this.#keys, this.#clock());
      return reply;
    } catch (cause) {
      if (!(cause instanceof TypeError || cause instanceof SyntaxError)) throw cause;
      throw new Unverified(`the reply's receipt or document is malformed (${cause.message})`, { cause });
    }
  }

  /** With no key given, the manifest's rest on the host's certificate. Rotations prove themselves. */
  async #learnKeys(): Promise<void> {
    const caller = this.#callersHeaders([]);
    const ways: [string, string, Headers][] = [
      ["DISCOVER", "/", {}],
      ["DISCOVER", "/?format=manifest", caller],
      ["INSPECT", "/?target=checkpoint", caller],
    ];
    for (const [method, target, headers] of ways) {
      const [response] = await Array.fromAsync(this.#exchange(this.#request(method, target, headers, Buffer.alloc(0))));
      if (!isSuccess(response)) continue;
      const about = readBody(response).server ?? readBody(response);
      if (this.#keys.isEmpty) about.signing_keys?.keys.forEach((key: Json) => this.#keys.add(key.x));
      return this.#keys.follow(about.key_rotations ?? []);
    }
  }
}

/** How to reach a deployment's host, and to call as one of its agents. */
export function settingsOf(folder: string, agent: string): ClientSettings {
  const read = (file: string, remedy: string, kind: new (message: string) => Error = Error) => {
    if (!existsSync(join(folder, file))) throw new kind(remedy);
    return readFileSync(join(folder, file), "utf8");
  };
  const certificate = read("keys/tls.crt", `${folder} is no deployment; make one with \`agtp-host init ${folder}\``);
  const keyFiles = readdirSync(join(folder, "keys")).filter((file) => /^signing.*\.pub$/.test(file));
  const settings = {
    address: () => read("data/address", `no host is serving ${folder}; start one with \`agtp-host serve ${folder}\``, Unreachable).trim(),
    certificate,
    signingKeys: keyFiles.map((file) => readFileSync(join(folder, "keys", file), "utf8")),
  };
  if (agent === "anonymous") return settings;
  const remedy = `there is no agent ${agent} with a key; make it with \`agtp-host agent new ${agent} --dir ${folder}\``;
  const genesis = JSON.parse(read(`agents/${agent}.genesis.json`, remedy).trim());
  const key = genesis.agent_public_key ? read(`agents/${agent}.key`, remedy) : undefined;
  return { ...settings, agentId: genesis.agent_id, scope: genesis.scope, key };
}

/** A `{name}` segment takes that field of the input, which is then not in the body. */
function fill(path: string, input: Json): { target: string; body: Buffer } {
  if (!path.startsWith("/")) throw new TypeError("the path does not begin with /; write it like /agents/NAME/notes");
  const filled = path.replace(/(?<=\/)\{([^/{}]+)\}(?![^/?])/g, (segment, name) => {
    const value = input?.[name];
    if (!["string", "number", "boolean"].includes(typeof value) || value === "") {
      throw new TypeError(`the path needs ${segment}; give the input text or a number of that name`);
    }
    delete input[name];
    return encodeURIComponent(value);
  });
  const target = filled.replace(/[^\w.~/%?&=:@!$'()*+,;-]+/g, encodeURIComponent);
  return { target, body: Buffer.from(input === null ? "" : toJson(input)) };
}

/** How long to wait, if the host says that it was too busy to do anything. */
function busyFor({ status, body }: Refused, { headers }: Response): number | undefined {
  const seconds = Number(headers["retry-after"]);
  const didNothing = [429, 503].includes(status) && body?.retryable && body.side_effects === "none";
  return didNothing && seconds <= RETRY_AFTER_SECONDS_MAX ? seconds * 1000 : undefined;
}
