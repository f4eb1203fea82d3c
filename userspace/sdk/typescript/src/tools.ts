/** Functions as tools. */

export type JsonSchema = { readonly [keyword: string]: unknown };

export interface ToolContext {
  /** Aborts when the answer is no longer wanted: the call timed out, or its action ended. */
  signal: AbortSignal;
  actionId: string;
}

/** A function that actions may call. Make one with `tool`. */
export interface Tool {
  readonly name: string;
  readonly description: string;
  readonly inputSchema: JsonSchema;
  readonly outputSchema?: JsonSchema;
  /** Takes arguments that the controller has checked against `inputSchema`. */
  invoke(args: Record<string, unknown>, context: ToolContext): unknown;
}

type Verdict<Value> =
  { readonly value: Value; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

/** What Cordon uses of Standard Schema and Standard JSON Schema, which Zod has from 4.2. */
interface StandardSchema<Value = unknown> {
  readonly "~standard": {
    readonly validate: (value: unknown) => Verdict<Value> | Promise<Verdict<Value>>;
    readonly jsonSchema: Record<"input" | "output", (options: { target: "draft-2020-12" }) => JsonSchema>;
    readonly types?: { readonly output: Value } | undefined;
  };
}

interface Scalars {
  string: string;
  number: number;
  integer: number;
  boolean: boolean;
  null: null;
}

type Members<Properties, Required> = {
  -readonly [Key in keyof Properties & Required]: Described<Properties[Key]>;
} & { -readonly [Key in Exclude<keyof Properties, Required>]?: Described<Properties[Key]> };

/** The type that a literal JSON Schema describes, as far as its common keywords say. */
type Described<Schema> = Schema extends { enum: readonly (infer Choice)[] }
  ? Choice
  : Schema extends { anyOf: readonly (infer Choice)[] }
    ? Described<Choice>
    : Schema extends { type: "array"; items: infer Item }
      ? Described<Item>[]
      : Schema extends { type: "object"; properties: infer Properties }
        ? Members<Properties, Schema extends { required: readonly (infer Name)[] } ? Name : never>
        : Schema extends {
              type: (infer Name extends keyof Scalars) | readonly (infer Name extends keyof Scalars)[];
            }
          ? Scalars[Name]
          : unknown;

type Arguments<Schema> = Schema extends { "~standard": { types?: { output: infer Value } | undefined } }
  ? Value
  : unknown extends Described<Schema>
    ? Record<string, unknown>
    : Described<Schema>;

interface ToolDefinition<Schema> {
  name: string;
  description?: string;
  /** Of an object. Left out, the tool takes no arguments. */
  inputSchema?: Schema;
  /** Tells the model what the tool returns. It is not checked. */
  outputSchema?: StandardSchema | JsonSchema;
  execute(args: Arguments<Schema>, context: ToolContext): unknown;
}

const NO_ARGUMENTS = { type: "object", properties: {}, additionalProperties: false };

function isStandard(schema: StandardSchema | JsonSchema): schema is StandardSchema {
  return "~standard" in schema;
}

function asJsonSchema(schema: StandardSchema | JsonSchema, side: "input" | "output", name: string) {
  if (!isStandard(schema)) return schema;
  try {
    return schema["~standard"].jsonSchema[side]({ target: "draft-2020-12" });
  } catch (cause) {
    const why = schema["~standard"].jsonSchema ? String(cause) : "its schema cannot give JSON Schema";
    throw new TypeError(`cannot describe the tool ${name}: ${why}; use Zod 4.2 or later, or JSON Schema`, {
      cause,
    });
  }
}

function issueText({ message, path = [] }: Issue): string {
  const place = path.map((step) => String(typeof step === "object" ? step.key : step)).join(".");
  return place ? `${place}: ${message}` : message;
}

async function parse(schema: StandardSchema, args: unknown): Promise<unknown> {
  const verdict = await schema["~standard"].validate(args);
  if (verdict.issues) throw new TypeError(verdict.issues.map(issueText).join("; "));
  return verdict.value;
}

/** Makes a function a tool. Its arguments get their type from the schema, which is Zod's or JSON Schema. */
export function tool<const Schema extends StandardSchema | JsonSchema = JsonSchema>(
  definition: ToolDefinition<Schema>,
): Tool {
  const { name, description = "", inputSchema = NO_ARGUMENTS, outputSchema } = definition;
  return {
    name,
    description,
    inputSchema: asJsonSchema(inputSchema, "input", name),
    outputSchema: outputSchema && asJsonSchema(outputSchema, "output", name),
    invoke: async (args, context) =>
      definition.execute(
        (isStandard(inputSchema) ? await parse(inputSchema, args) : args) as Arguments<Schema>,
        context,
      ),
  };
}

/** Each list may replace the tools of those before it. */
export function toolsByName(...lists: (Iterable<Tool> | undefined)[]): Map<string, Tool> {
  const tools = new Map<string, Tool>();
  for (const list of lists) {
    const names = new Set<string>();
    for (const each of list ?? []) {
      if (typeof each?.invoke !== "function") throw new TypeError("make each tool with tool({ name, ... })");
      if (names.has(each.name)) throw new TypeError(`two tools are named ${each.name}`);
      names.add(each.name);
      tools.set(each.name, each);
    }
  }
  return tools;
}
