// Calls a host from Node, and verifies the receipt of every reply.
//
//     const client = Client.fromDir("site", { agent: "ada" });
//     const reply = await client.call("QUERY", "/agents/echo/echoes", { text: "hello" });

export { Client, Run, Stream } from "./client.ts";
export {
  Busy, DeclaredError, Forbidden, Interrupted, InvalidRequest, NotFound, Refused, Unauthenticated, Unreachable, Unverified,
} from "./errors.ts";
export type { Chunk, Receipt, Reply } from "./reply.ts";
export type { CallOptions, ClientSettings } from "./transport.ts";
