// The official TypeScript SDKs as a client: `mcp_client.mjs NODE_MODULES 1|2 STEPS URL TOKEN|COMMAND…`.
// It prints the outcome of each step as one list.

import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";

const [modules, version, steps, first, ...rest] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const sdk =
  version === "1"
    ? ["index", "stdio", "streamableHttp"].map((part) => `@modelcontextprotocol/sdk/client/${part}.js`)
    : ["@modelcontextprotocol/client", "@modelcontextprotocol/client/stdio"];
const { Client, StdioClientTransport, StreamableHTTPClientTransport } = Object.assign({}, ...sdk.map(require));

const changed = Promise.withResolvers();
const listChanged = { tools: { debounceMs: 0, onChanged: (_, tools) => changed.resolve(tools) } };
const client = new Client({ name: "trial", version: "1" }, { listChanged });
await client.connect(
  first.startsWith("http")
    ? new StreamableHTTPClientTransport(new URL(first), { requestInit: { headers: { Authorization: `Bearer ${rest[0]}` } } })
    : new StdioClientTransport({ command: first, args: rest }),
);
const call = (params, options) => (version === "1" ? client.callTool(params, undefined, options) : client.callTool(params, options));

const actions = {
  list: async () => Object.fromEntries((await client.listTools()).tools.map((tool) => [tool.name, tool])),
  call: (name, args) => call({ name, arguments: args }),
  prompts: async () => (await client.listPrompts()).prompts,
  prompt: (name, args) => client.getPrompt({ name, arguments: args }),
  // Cancels a call at its first report of progress, and returns that report.
  cancel: async (name) => {
    const abort = new AbortController();
    await call({ name, arguments: {} }, { signal: abort.signal, onprogress: (report) => abort.abort(report) }).catch(() => {});
    return abort.signal.reason;
  },
  // Calls a tool again and again, until a field of its result has a value.
  until: async (name, field, value) => {
    while ((await call({ name, arguments: {} })).structuredContent[field] !== value);
  },
  // Runs a command that changes the tools, and returns their names once the host has said so.
  change: async (command, ...args) => {
    execFileSync(command, args);
    return (await changed.promise).map((tool) => tool.name);
  },
};
setTimeout(() => process.exit(2), 60_000).unref();
const outcomes = [];
for (const [action, ...args] of JSON.parse(steps)) outcomes.push((await actions[action](...args)) ?? null);
console.log(JSON.stringify(outcomes));
await client.close();
