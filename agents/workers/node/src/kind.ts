// Endpoints that are declared beside their functions, with no endpoint file.

import type { Context, Duration } from "./context.ts";
import { InvalidInput, type Json } from "./errors.ts";

type Issue = { readonly message: string; readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] };
type Checked<T> = { readonly value: T; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

/** A schema of zod, Valibot, ArkType or any other library that follows standardschema.dev. */
export interface StandardSchema<Input = unknown, Output = Input> {
  readonly "~standard": {
    readonly validate: (value: unknown) => Checked<Output> | Promise<Checked<Output>>;
    readonly types?: { readonly input: Input; readonly output: Output };
  };
}

export interface EndpointOptions<Input, Output> {
  /** Without it, the endpoint takes no fields. */
  input?: StandardSchema<unknown, Input>;
  output?: StandardSchema<Output, unknown>;
  /** What it does, for people and for models. By default, the input schema's description. */
  description?: string;
  /** What a caller must claim. */
  scopes?: string[];
  /** The reasons of the Refusals that it may throw. */
  errors?: string[];
  /** Makes each request a run. */
  durable?: boolean;
  /** Lets such runs free their agent during steps. */
  concurrent?: boolean;
  impact?: "irreversible" | "reversible" | "informational";
  approval?: { recipient?: string; when?: object; deadline?: Duration };
  /** How long the host keeps its requests and responses, for their parties and for auditors. */
  keepBodies?: Duration;
  /** Only for its agent's reminders. */
  private?: boolean;
  timeoutSeconds?: number;
  /** Any other fields of an endpoint file, such as `price`, `input_schema` or part of `semantic`. */
  fields?: Record<string, Json>;
}

export interface KindOptions {
  /** The version of the state that this code writes. It is 1 by default. */
  version?: number;
  /** Runs before a handler sees older state. */
  migrate?: (cx: Context, oldVersion: number) => unknown;
}

type Handler<Input, Output> = (input: Input, cx: Context) => NoInfer<Output> | Promise<NoInfer<Output>>;

/** A set of endpoints. `agtp-host agent new NAME --kind KIND` makes an agent that serves them. */
export class Kind {
  readonly name: string;
  readonly options: KindOptions;

  constructor(name: string, options: KindOptions = {}) {
    this.name = name;
    this.options = options;
  }

  /** Declares an endpoint that may write. Such handlers run one at a time for each agent. */
  on<Input = object, Output = unknown>(
    method: string,
    path: string,
    options: EndpointOptions<Input, Output>,
    handler: Handler<Input, Output>,
  ): this {
    if (typeof handler !== "function") throw new TypeError("an endpoint takes (method, path, options, handler)");
    declared.push(new Declared(this, method, path, options, handler));
    return this;
  }

  /** Like `on`, for a handler that writes nothing. Such handlers run side by side. */
  reading<Input = object, Output = unknown>(
    method: string,
    path: string,
    options: EndpointOptions<Input, Output>,
    handler: Handler<Input, Output>,
  ): this {
    return this.on(method, path, { ...options, impact: "informational" }, handler);
  }
}

/** @internal */
export class Declared {
  /** It has the line that declared this. */
  readonly place = new Error();
  readonly reference: string;
  readonly #kind: Kind;
  readonly #method: string;
  readonly #path: string;
  readonly #options: EndpointOptions<Json, Json>;
  readonly #handler: Handler<Json, Json>;

  constructor(kind: Kind, method: string, path: string, options: EndpointOptions<Json, Json>, handler: Handler<Json, Json>) {
    this.reference = `${kind.name} ${method} ${path}`;
    this.#kind = kind;
    this.#method = method;
    this.#path = path;
    this.#options = options;
    this.#handler = handler;
  }

  /** The fields of its endpoint file. The host refuses any that it does not know. */
  declaration(): Json {
    const { input, output, scopes, impact = "irreversible", timeoutSeconds, keepBodies, fields = {}, ...others } = this.#options;
    const inputSchema = fields.input_schema ?? this.#inputSchema(input);
    return {
      kind: this.#kind.name,
      method: this.#method,
      path: this.#path,
      description: inputSchema.description ?? `${this.#method} ${this.#path}`,
      required_scopes: scopes,
      timeout_seconds: timeoutSeconds,
      keep_bodies: keepBodies,
      input_schema: inputSchema,
      output_schema: fields.output_schema ?? jsonSchemaOf(output, "output") ?? {},
      ...others,
      ...fields,
      semantic: { impact, ...fields.semantic },
    };
  }

  async run(input: Json, cx: Context, operate: (operation: Json) => Promise<Json>): Promise<unknown> {
    const { version, migrate } = this.#kind.options;
    const old = version === undefined ? null : await operate({ op: "migration_begin", version });
    if (old !== null) {
      if (!migrate) throw new Error(`the state has version ${old}; give the kind ${this.#kind.name} a migrate`);
      await migrate(cx, old);
      await operate({ op: "migration_end" });
    }
    const output = await this.#handler(await check(this.#options.input, input), cx);
    return check(this.#options.output, output).catch((error) => {
      throw error instanceof InvalidInput ? new TypeError(`the output does not fit its schema: ${error.message}`) : error;
    });
  }

  /** Where a library gives no JSON Schema, the host lets any fields through, and the library checks them. */
  #inputSchema(input: StandardSchema | undefined): Json {
    const inPath = [...this.#path.matchAll(/\{([^/]+)\}/g)].map(([, name]) => [name, { type: "string" }]);
    const plain = { type: "object", properties: Object.fromEntries(inPath), additionalProperties: input !== undefined };
    const schema = jsonSchemaOf(input, "input") ?? plain;
    return schema.additionalProperties ? { ...schema, additionalProperties: true } : schema;
  }
}

/** @internal Every endpoint of the modules that have been imported. */
export const declared: Declared[] = [];

function jsonSchemaOf(schema: StandardSchema | undefined, side: "input" | "output"): Json {
  if (schema === undefined) return undefined;
  const standard: Json = schema["~standard"];
  if (!standard) {
    throw new TypeError(`${side} is no Standard Schema; use z.object({…}) or its like, or give fields.${side}_schema`);
  }
  // So that a transform, which no JSON Schema can describe, counts as any value.
  const libraryOptions = { unrepresentable: "any" };
  return standard.jsonSchema?.[side]({ target: "draft-2020-12", libraryOptions });
}

async function check(schema: StandardSchema | undefined, value: unknown): Promise<unknown> {
  const checked = (await schema?.["~standard"].validate(value)) ?? { value };
  if (!checked.issues) return checked.value;
  const pointer = ({ path = [] }: Issue) => path.map((part) => `/${String(typeof part === "object" ? part.key : part)}`);
  throw new InvalidInput(checked.issues.map((issue) => ({ path: pointer(issue).join(""), message: issue.message })));
}
