// Sends what a handler prints to the host as its turn's, so that the log can say whose it is.

import { inspect } from "node:util";

import { here } from "../context.ts";

export function captureOutput(): void {
  for (const [stream, level] of [[process.stdout, "info"], [process.stderr, "warn"]] as const) {
    const write = stream.write.bind(stream) as (...all: unknown[]) => boolean;
    stream.write = (chunk: string | Uint8Array, ...rest: unknown[]) => {
      if (!here.getStore()?.host.log(Buffer.from(chunk).toString(), level)) return write(chunk, ...rest);
      const done = rest.at(-1);
      if (typeof done === "function") process.nextTick(done);
      return true;
    };
  }
}

/** Without the frames of this package and of Node itself, so that it begins with the author's. */
export function formatError(error: unknown): string {
  const isOurs = /^\s*at (.*[( ])?(node:|file:\S*\/\.agtp-host\/).*?( \{)?$/;
  const lines = inspect(error, { depth: 1, maxStringLength: 1000 }).split("\n");
  return lines.filter((line) => !isOurs.test(line)).join("\n");
}
