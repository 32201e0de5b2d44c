// A thread that notices a handler which blocks the event loop, and ends the process when the host has gone.

import type { writeSync } from "node:fs";
import type { Session } from "node:inspector";
import { Worker } from "node:worker_threads";

import { type Channel, encode } from "./channel.ts";

const LOOK_EVERY_MILLISECONDS = 100;
/** The loop is blocked once it has missed so many beats in a row. */
const LOOKS_MAX = 4;

interface Watched {
  /** Its first number goes up while the event loop turns. */
  beats: Int32Array;
  isWriting: Int32Array;
  host: number;
  handlers: string;
  blocked: Uint8Array;
}

/** Gives the function to call once turns share this worker. */
export function startWatchdog(channel: Channel, handlers: string): () => void {
  const beats = new Int32Array(new SharedArrayBuffer(8));
  setInterval(() => {
    Atomics.add(beats, 0, 1);
    if (Atomics.compareExchange(beats, 1, 2, 1) === 2) channel.queue({ type: "unblocked" });
  }, LOOK_EVERY_MILLISECONDS);
  const workerData: Watched = { beats, isWriting: channel.isWriting, host: process.ppid, handlers, blocked: encode({ type: "blocked" }) };
  const code = `(${watch})(require("node:worker_threads").workerData, require("node:inspector").Session,
    require("node:fs").writeSync, ${LOOK_EVERY_MILLISECONDS}, ${LOOKS_MAX})`;
  new Worker(code, { eval: true, workerData, execArgv: [] }).unref();
  return () => void Atomics.compareExchange(beats, 1, 0, 1);
}

/**
 * This runs as text in its own thread, so it can use only its arguments. The second number of `beats` is 1 in a
 * worker that turns share, and 2 once the host has been told that it is blocked.
 */
function watch(watched: Watched, Inspector: typeof Session, write: typeof writeSync, period: number, looksMax: number): void {
  const { beats, isWriting, host, handlers, blocked } = watched;
  const reported = new Set<string>();
  const reportLine = () => {
    const session = new Inspector();
    const urls = new Map<string, string>();
    session.connectToMainThread();
    session.on("Debugger.scriptParsed", ({ params }) => urls.set(params.scriptId, params.url));
    session.on("Debugger.paused", ({ params }) => {
      const places = params.callFrames.map(({ location }) => `${urls.get(location.scriptId)}:${location.lineNumber + 1}`);
      const line = places.find((place) => place.startsWith(handlers))?.replace(handlers, "handlers/");
      session.disconnect();
      if (line === undefined || reported.has(line)) return;
      reported.add(line);
      write(2, `a handler blocks the event loop at ${line}, which holds up other turns; await something there, or use a worker thread\n`);
    });
    session.post("Debugger.enable");
    session.post("Debugger.pause");
  };
  let lastBeat = -1;
  let looks = 0;
  setInterval(() => {
    // A worker in a handler is not reading its socket, so it would not see the host go.
    if (process.ppid !== host) process.kill(process.pid, "SIGKILL");
    const beat = Atomics.load(beats, 0);
    looks = beat === lastBeat ? looks + 1 : 0;
    lastBeat = beat;
    if (looks !== looksMax) return;
    if (Atomics.load(isWriting, 0) === 0 && Atomics.compareExchange(beats, 1, 1, 2) === 1) write(0, blocked);
    reportLine();
  }, period);
}
