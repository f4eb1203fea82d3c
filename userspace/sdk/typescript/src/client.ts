/** Requests and their answers, for a sandbox and its sessions. */

import { isUtf8 } from "node:buffer";
import { resolve } from "node:path";
import { StringDecoder } from "node:string_decoder";
import { HttpsTransport } from "./https.js";
import { CarriedLabels } from "./labels.js";
import { type Approve, asParams, checkOptions, type RunOptions, type SandboxOptions } from "./options.js";
import { type Json, type Result, readResult, type ToolDescription } from "./results.js";
import { SocketTransport } from "./socket.js";
import { type JsonSchema, type Tool, toolsByName } from "./tools.js";
import type { OutputPart, Transport } from "./transport.js";

/** The kind of controller that each option is for. */
const SANDBOX_OPTIONS: Record<keyof SandboxOptions, "private" | "socket" | "url" | "any"> = {
  tools: "any",
  approve: "any",
  policy: "private",
  ceiling: "private",
  auditLog: "private",
  binary: "any",
  socket: "socket",
  url: "url",
  token: "url",
  tls: "url",
};

function flags(flag: string, paths: string | readonly string[] = []): string[] {
  return [paths].flat().map((path) => `${flag}=${resolve(path)}`);
}

function chooseTransport(options: SandboxOptions): Transport {
  checkOptions(options, SANDBOX_OPTIONS);
  const { url, socket, policy, ceiling, auditLog } = options;
  const kind = url !== undefined ? "url" : socket !== undefined ? "socket" : "private";
  for (const [name, value] of Object.entries(options)) {
    const needed = SANDBOX_OPTIONS[name as keyof SandboxOptions];
    if (value === undefined || needed === "any" || needed === kind) continue;
    throw new TypeError(
      needed === "private"
        ? `a running controller has its own policy, ceiling and audit log; drop \`${kind}\` or \`${name}\``
        : `\`${name}\` ${needed === "url" ? "needs" : "does not go with"} \`url\``,
    );
  }
  if (url !== undefined) return new HttpsTransport(url, options.token, options.tls);
  const all = [
    ...flags("--policy", policy),
    ...flags("--ceiling", ceiling),
    ...flags("--audit-log", auditLog),
  ];
  return new SocketTransport(socket, all, options.binary);
}

function toolParams(tools: ReadonlyMap<string, Tool>): Json[] | undefined {
  if (tools.size === 0) return undefined;
  return [...tools.values()].map(({ name, description, inputSchema, outputSchema }) => ({
    name,
    description,
    input_schema: inputSchema,
    output_schema: outputSchema,
  }));
}

/** One of an action's streams, whose parts may end in the middle of a character. */
class Printed {
  readonly #parts: Buffer[] = [];
  readonly #decoder = new StringDecoder();

  constructor(private readonly listener?: (text: string) => void) {}

  add(base64: string): void {
    const part = Buffer.from(base64, "base64");
    this.#parts.push(part);
    this.#hear(this.#decoder.write(part));
  }

  /** Gives the members of a result that was not streamed. */
  end(stream: string): Json {
    this.#hear(this.#decoder.end());
    const all = Buffer.concat(this.#parts);
    return {
      [stream]: all.toString(),
      ...(!isUtf8(all) && { [`${stream}_base64`]: all.toString("base64") }),
    };
  }

  #hear(text: string): void {
    if (text) this.listener?.(text);
  }
}

export class Client {
  readonly transport: Transport;
  readonly labels = new CarriedLabels();
  readonly #tools: Tool[];
  readonly #approve?: Approve;

  constructor(options: SandboxOptions) {
    this.transport = chooseTransport(options);
    this.#tools = [...toolsByName(options.tools).values()];
    this.#approve = options.approve;
  }

  async run(code: string, options: RunOptions): Promise<Result> {
    return this.#act("run", { code }, options);
  }

  async exec(argv: readonly string[], options: RunOptions): Promise<Result> {
    if (!Array.isArray(argv))
      throw new TypeError(
        'exec() takes a list of words; for a command line, use run(..., { language: "bash" })',
      );
    return this.#act("exec", { argv }, options);
  }

  async describeTool(options: RunOptions): Promise<ToolDescription> {
    const params = { ...asParams(options), tools: toolParams(toolsByName(this.#tools, options.tools)) };
    const raw = await this.transport.send({ method: "describe_tool", params, signal: options.signal });
    return {
      name: raw.name as string,
      description: raw.description as string,
      inputSchema: raw.input_schema as JsonSchema,
    };
  }

  async #act(method: string, subject: Json, options: RunOptions): Promise<Result> {
    const { approve = this.#approve, onStdout, onStderr, signal } = options;
    const tools = toolsByName(this.#tools, options.tools);
    const printed = (onStdout || onStderr) && {
      stdout: new Printed(onStdout),
      stderr: new Printed(onStderr),
    };
    const params = {
      ...subject,
      ...asParams(options),
      labels: this.labels.param(options),
      tools: toolParams(tools),
      approver: approve && true,
      stream: printed && true,
    };
    const raw = await this.transport.send({
      method,
      params,
      tools,
      approve,
      signal,
      onOutput: ({ stream, base64, label_sources }: OutputPart) => {
        this.labels.note(options, { label_sources });
        printed?.[stream].add(base64);
      },
      onResult: (result) => this.labels.note(options, result),
    });
    return readResult({ ...raw, ...printed?.stdout.end("stdout"), ...printed?.stderr.end("stderr") });
  }
}
