/** The options of a sandbox and of a request, and the parameters that they become. */

import { resolve } from "node:path";
import type { SecureContextOptions } from "node:tls";
import type { ApprovalRequest, Json, Label } from "./results.js";
import type { Tool, ToolContext } from "./tools.js";

/** Decides a call that the policy marks `ask`. Only `true` approves. */
export type Approve = (request: ApprovalRequest, context: ToolContext) => boolean | Promise<boolean>;

export interface SandboxOptions {
  tools?: readonly Tool[];
  approve?: Approve;
  /** This and the next three are for a private controller. */
  policy?: string | readonly string[];
  ceiling?: string | readonly string[];
  auditLog?: string;
  binary?: string;
  /** Of a running controller. */
  socket?: string;
  /** Of a controller on another machine, such as "https://cordon.example.test:8443". */
  url?: string | URL;
  token?: string;
  /** The authorities to trust (`ca`), and a client certificate (`cert` and `key`). */
  tls?: SecureContextOptions;
}

/** What a session's actions have in common. */
export interface SessionOptions {
  /** Offered beside the sandbox's own. */
  tools?: readonly Tool[];
  /** In place of the sandbox's. */
  approve?: Approve;
  timeoutSeconds?: number;
  input?: string;
  output?: string;
  /** Writable under its own path. The action starts there. */
  workspace?: string;
  env?: Readonly<Record<string, string>>;
  profile?: string;
  agent?: string;
  /** Actions with the same id share their labels, whichever controller runs them. */
  conversationId?: string;
  /** To hold from the start: names, or the `labelSources` of another sandbox's result. */
  labels?: readonly (string | Label)[];
}

export interface RunOptions extends SessionOptions {
  /** Where to start, as the action sees it. */
  cwd?: string;
  stdin?: string | Uint8Array;
  /** The standard streams are a terminal, at which `stdin` is typed. */
  tty?: boolean;
  language?: "python" | "bash" | "javascript" | "typescript";
  /** Fills `results`. By default it is on in a session. */
  notebook?: boolean;
  /** Fills `narration`. */
  narrate?: boolean;
  session?: string;
  toolCallId?: string;
  traceparent?: string;
  /** Gets the output as it is printed. The result still has all of it. */
  onStdout?: (text: string) => void;
  onStderr?: (text: string) => void;
  /** Cancels the action. The call then rejects with the signal's reason. */
  signal?: AbortSignal;
}

/** The parameter for each option, or null if the SDK itself handles it. */
export const SESSION_OPTIONS: Record<keyof SessionOptions, string | null> = {
  tools: null,
  approve: null,
  timeoutSeconds: "timeout",
  input: "input",
  output: "output",
  workspace: "workspace",
  env: "env",
  profile: "profile",
  agent: "agent",
  conversationId: "conversation_id",
  labels: null,
};

const RUN_OPTIONS: Record<keyof RunOptions, string | null> = {
  ...SESSION_OPTIONS,
  cwd: "cwd",
  stdin: "stdin",
  tty: "tty",
  language: "language",
  notebook: "notebook",
  narrate: "narrate",
  session: "session",
  toolCallId: "tool_call_id",
  traceparent: "traceparent",
  onStdout: null,
  onStderr: null,
  signal: null,
};

/** A mistyped `policy` or `conversationId` must not pass in silence. */
export function checkOptions(options: object, known: object): void {
  const unknown = Object.keys(options).find((name) => !Object.hasOwn(known, name));
  if (unknown !== undefined)
    throw new TypeError(`unknown option ${unknown}; the options are ${Object.keys(known).join(", ")}`);
}

export function asParams(options: RunOptions): Json {
  checkOptions(options, RUN_OPTIONS);
  const params: Json = {};
  for (const [option, value] of Object.entries(options)) {
    const name = RUN_OPTIONS[option as keyof RunOptions];
    if (name === null || value === undefined || value === null) continue;
    if (value instanceof Uint8Array) params[name] = { base64: Buffer.from(value).toString("base64") };
    else params[name] = ["input", "output", "workspace"].includes(name) ? resolve(value) : value;
  }
  return params;
}

/** `own` over `shared`. Tools and labels add up. */
export function combine(shared: RunOptions, own: RunOptions): RunOptions {
  const replaced = new Set(own.tools?.map(({ name }) => name));
  return {
    ...shared,
    ...Object.fromEntries(Object.entries(own).filter(([, value]) => value !== undefined)),
    tools: [...(shared.tools ?? []).filter(({ name }) => !replaced.has(name)), ...(own.tools ?? [])],
    labels: [...(shared.labels ?? []), ...(own.labels ?? [])],
  };
}
