// The socket to the host, which is this process's standard input.

import { Socket } from "node:net";

import type { Json } from "../errors.ts";
import { fromJson, toJson } from "../json.ts";

const FRAME_BYTES_MAX = 16 * 1024 * 1024;

export class Channel {
  /** Its first number is 1 while a frame is partly written, so that the watchdog writes none then. */
  readonly isWriting = new Int32Array(new SharedArrayBuffer(4));
  onFrame: (frame: Json) => void = () => {};
  readonly #socket = new Socket({ fd: 0 });
  #unsent: Buffer[] = [];
  #received: Buffer[] = [];
  #receivedBytes = 0;
  #neededBytes = 4;

  constructor() {
    this.#socket.on("data", (data: Buffer) => this.#read(data));
    this.#socket.on("close", () => process.exit(0)).on("error", () => {});
  }

  /** Sends a frame together with the others of this round of the event loop. */
  queue(frame: Json): void {
    const encoded = encode(frame);
    if (this.#unsent.push(encoded) === 1) setImmediate(() => this.flush());
  }

  flush(): void {
    if (this.#unsent.length === 0) return;
    const note = () => Atomics.store(this.isWriting, 0, Number(this.#socket.writableLength > 0));
    Atomics.store(this.isWriting, 0, 1);
    this.#socket.write(Buffer.concat(this.#unsent.splice(0)), note);
    note();
  }

  #read(data: Buffer): void {
    this.#received.push(data);
    this.#receivedBytes += data.length;
    if (this.#receivedBytes < this.#neededBytes) return;
    let bytes = Buffer.concat(this.#received);
    for (;;) {
      this.#neededBytes = 4 + (bytes.length < 4 ? 0 : bytes.readUInt32BE());
      if (bytes.length < this.#neededBytes) break;
      const frame = fromJson(bytes.toString("utf8", 4, this.#neededBytes));
      // Each in a task of its own, so that what a handler does never depends on how frames were grouped.
      setImmediate(() => this.onFrame(frame));
      bytes = bytes.subarray(this.#neededBytes);
    }
    this.#received = [bytes];
    this.#receivedBytes = bytes.length;
  }
}

export function encode(frame: Json): Buffer {
  const bytes = Buffer.from(`    ${toJson(frame)}`);
  if (bytes.length - 4 > FRAME_BYTES_MAX) throw new RangeError("a message to the host is over 16 MiB");
  bytes.writeUInt32BE(bytes.length - 4);
  return bytes;
}
