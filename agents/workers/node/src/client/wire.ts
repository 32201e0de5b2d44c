// AGTP's messages, and one TLS connection that carries them.

import { once } from "node:events";
import { isIP } from "node:net";
import { type ConnectionOptions, type TLSSocket, connect } from "node:tls";

import { Interrupted, Unreachable } from "./errors.ts";

const CONNECT_MILLISECONDS_MAX = 10_000;
/** A receipt may list a thousand records. */
const HEAD_BYTES_MAX = 1024 * 1024;
const BODY_BYTES_MAX = 256 * 1024 * 1024;

/** By their names in lower case. */
export type Headers = Record<string, string>;

export interface Request {
  method: string;
  target: string;
  headers: Headers;
  body: Buffer;
}

export interface Response {
  status: number;
  headers: Headers;
  body: Buffer;
}

export const isSuccess = ({ status }: Response) => status >= 200 && status < 300 && status !== 262;
export const isChunk = ({ headers }: Response) => "continuation-token" in headers && !("attribution-record" in headers);

export function encode({ method, target, headers, body }: Request): Buffer {
  for (const [name, value] of [[method, ""], ...Object.entries(headers)]) {
    if (!/^[\w!#$%&'*+.^`|~-]+$/.test(name)) throw new TypeError(`${JSON.stringify(name)} is no method or header name`);
    if (!/^[ -~]*$/.test(value)) throw new TypeError(`the header ${name} has other characters than printable ASCII`);
  }
  const lines = Object.entries({ ...headers, "content-length": body.length }).map(([name, value]) => `${name}: ${value}\r\n`);
  return Buffer.concat([Buffer.from(`AGTP/1.0 ${method} ${target}\r\n${lines.join("")}\r\n`), body]);
}

export class Connection {
  idleSince = 0;
  readonly #socket: TLSSocket;
  readonly #incoming: AsyncIterator<Buffer>;
  #buffer: Buffer = Buffer.alloc(0);
  /** The read that an idle connection has begun, by which it notices that the host has closed it. */
  #next: Promise<IteratorResult<Buffer>> | undefined;

  private constructor(socket: TLSSocket) {
    this.#socket = socket;
    this.#incoming = socket[Symbol.asyncIterator]();
  }

  static async open(host: string, port: number, tls: ConnectionOptions): Promise<Connection> {
    const socket = connect({ host, port, servername: isIP(host) ? undefined : host, minVersion: "TLSv1.3", ALPNProtocols: ["agtp"], ...tls });
    socket.on("error", () => {});
    try {
      await once(socket, "secureConnect", { signal: AbortSignal.timeout(CONNECT_MILLISECONDS_MAX) });
    } catch (cause) {
      socket.destroy();
      const remedy = "check that the host is running, and that its certificate is trusted";
      throw new Unreachable(`cannot connect to ${host}:${port} (${(cause as Error).message}); ${remedy}`, { cause });
    }
    // So that a host whose machine is gone is noticed, however long a reply may take.
    return new Connection(socket.setNoDelay(true).setKeepAlive(true, 60_000));
  }

  get isAlive(): boolean {
    return this.#socket.readyState === "open";
  }

  send(encoded: Buffer): void {
    this.#socket.ref().write(encoded);
  }

  async read(): Promise<Response> {
    try {
      let end: number;
      while ((end = this.#buffer.indexOf("\r\n\r\n")) < 0) {
        if (this.#buffer.length > HEAD_BYTES_MAX) throw new Error("its headers are too large");
        await this.#fill(this.#buffer.length + 1);
      }
      const [first, ...lines] = this.#buffer.toString("utf8", 0, end).split("\r\n");
      const pairs = lines.map((line) => [line.split(":", 1)[0].toLowerCase(), line.slice(line.indexOf(":") + 1).trim()]);
      const headers: Headers = Object.fromEntries(pairs);
      const length = Number(headers["content-length"] ?? 0);
      if (!(first.startsWith("AGTP/1.") && Number.isInteger(length) && length >= 0 && length <= BODY_BYTES_MAX)) {
        throw new Error("it is no AGTP response, or is too large");
      }
      await this.#fill(end + 4 + length);
      const body = this.#buffer.subarray(end + 4, end + 4 + length);
      this.#buffer = this.#buffer.subarray(end + 4 + length);
      return { status: Number(first.split(" ")[1]), headers, body };
    } catch (cause) {
      throw new Interrupted(`the connection ended before the reply (${(cause as Error).message})`, { cause });
    }
  }

  /** An idle connection does not keep the program running. */
  rest(): void {
    this.idleSince = performance.now();
    this.#socket.unref();
    this.#next = this.#incoming.next();
    this.#next.catch(() => {});
  }

  close(): void {
    this.#socket.destroy();
  }

  async #fill(bytes: number): Promise<void> {
    const parts = [this.#buffer];
    for (let length = this.#buffer.length; length < bytes; ) {
      const next = this.#next ?? this.#incoming.next();
      this.#next = undefined;
      const { value, done } = await next;
      if (done) throw new Error("the host has closed it");
      parts.push(value);
      length += value.length;
    }
    this.#buffer = parts.length > 1 ? Buffer.concat(parts) : this.#buffer;
  }
}
