// A real host on a temporary copy of a project, with a clock that a test can move.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";

import { type CallOptions, Client, type Reply, type Run } from "./client/index.ts";
import type { Json } from "./errors.ts";

/** Serves a project's handlers and endpoint files, with one agent for each kind, named after it. */
export class TestHost {
  /** What the host and its handlers have logged. */
  log = "";
  readonly #folder = mkdtempSync(join(tmpdir(), "agtp-host-"));
  /** The temporary deployment. */
  readonly dir = join(this.#folder, "site");
  readonly #project: string;
  readonly #clients = new Map<string, Client>();
  #aheadSeconds = 0;
  #process!: ChildProcessWithoutNullStreams;
  #ended!: Promise<unknown>;
  #answers!: AsyncIterator<string>;

  private constructor(project: string) {
    this.#project = resolve(project);
  }

  /** `test` is the context that `node:test` hands a test. The host is closed when that test ends. */
  static async start(test: { after(hook: () => unknown): void }, project = "."): Promise<TestHost> {
    const host = new TestHost(project);
    test.after(() => host.close());
    await host.#start();
    return host;
  }

  client(agent = "operator"): Client {
    const clock = () => Date.now() + this.#aheadSeconds * 1000;
    if (!this.#clients.has(agent)) this.#clients.set(agent, Client.fromDir(this.dir, { agent, clock }));
    return this.#clients.get(agent)!;
  }

  /** As `operator`. */
  call<Body = Json>(method: string, path: string, input?: unknown, options?: CallOptions): Promise<Reply<Body>> {
    return this.client().call(method, path, input, options);
  }

  /** Begins a run, as `operator`. */
  start(method: string, path: string, input?: unknown, options?: CallOptions): Promise<Run> {
    return this.client().start(method, path, input, options);
  }

  /** Makes an agent, and gives a client that calls as it. For one that is there, it sets its settings. */
  async agent(name: string, options: { kind?: string; scope?: string[]; settings?: object } = {}): Promise<Client> {
    await this.#ask({ agent: { name, ...options } });
    return this.client(name);
  }

  /** An agent's keys and values. */
  async state(agent: string): Promise<Record<string, Json>> {
    const entries: { key: string; value: Json }[] = [];
    let page: Json = { next: null };
    while ("next" in page) {
      page = (await this.call("INSPECT", "/agents/{agent}/state", { agent, after: page.next })).body;
      entries.push(...page.entries);
    }
    return Object.fromEntries(entries.map(({ key, value }) => [key, value]));
  }

  /** Moves the clock, and waits for the reminders, notifications and runs that this wakes. */
  async advance(seconds: number): Promise<void> {
    await this.#ask({ advance: seconds });
    this.#aheadSeconds += seconds;
  }

  /** Kills the host, and starts it again. */
  async restart(): Promise<void> {
    await this.#stop();
    await this.#start();
  }

  async close(): Promise<void> {
    await this.#stop();
    rmSync(this.#folder, { recursive: true, force: true, maxRetries: 3 });
  }

  async #start(): Promise<void> {
    // So that the workers run the Node that runs the test.
    const env = { ...process.env, PATH: dirname(process.execPath) + delimiter + process.env.PATH };
    const command = ["test-host", this.#project, this.dir, "--ahead", String(this.#aheadSeconds)];
    const child = (this.#process = spawn(process.env.AGTP_HOST ?? "agtp-host", command, { env }));
    child.on("error", (error) => (this.log += `${error.message}; put agtp-host on PATH, or set AGTP_HOST\n`));
    child.stdin.on("error", () => {});
    child.stderr.setEncoding("utf8").on("data", (text) => (this.log += text));
    this.#ended = new Promise((done) => child.on("close", done));
    this.#answers = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
    await this.#answer();
  }

  async #stop(): Promise<void> {
    this.#clients.forEach((client) => client.close());
    this.#process.kill("SIGKILL");
    await this.#ended;
  }

  #ask(order: object): Promise<Json> {
    this.#process.stdin.write(`${JSON.stringify(order)}\n`);
    return this.#answer();
  }

  async #answer(): Promise<Json> {
    const answer = JSON.parse((await this.#answers.next()).value ?? "{}");
    if ("ok" in answer) return answer.ok;
    throw new Error(answer.error ?? (await this.#ended.then(() => `the test host has ended:\n${this.log}`)));
  }
}
