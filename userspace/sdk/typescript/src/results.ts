/** What the controller reports, as typed values. */

import type { JsonSchema } from "./tools.js";

/** The action did not run, or the controller was lost. A failing program gives a Result instead. */
export class CordonError extends Error {
  override name = "CordonError";

  /** `code` is that of the socket API. After -32001 (busy), the request may be sent again. */
  constructor(
    message: string,
    readonly code?: number,
  ) {
    super(message);
  }
}

export interface ToolCall {
  seq: number;
  tool: string;
  status: string;
}

/** A label, and what gave it. */
export interface Label {
  name: string;
  kind: string;
  target: string;
  toolCallId: string;
  actionId: string;
}

export interface Violation {
  kind: string;
  operation: string;
  target: string;
  rule: string;
  enforcer: string;
  count: number;
  line?: number;
  afterCall?: { seq: number; tool: string };
  reason?: string;
  trial?: boolean;
  /** Those that made the rule bind, if it is a restriction. */
  labels?: Label[];
  /** With `toolCallId`, set only if the violation is by background work of a session's earlier action. */
  actionId?: string;
  toolCallId?: string;
}

export interface OutputFile {
  path: string;
  size: number;
  mediaType: string;
  /** Left out if the file is in the `output` folder on the host, or is past the output limit. */
  content?: Buffer;
}

export interface ApprovalRequest {
  tool: string;
  arguments: Record<string, unknown>;
  rule: string;
  line?: number;
  actionId: string;
  /** The labels and arguments that made a restriction ask. */
  reason: string;
}

export interface SessionState {
  name: string;
  id: string;
  /** This action started the session, so nothing is left of any earlier one. */
  new: boolean;
  /** Why the session ended during this action, if it did. */
  ended?: string;
  /** With `new`, why the last session of this name ended, if the controller remembers. */
  previousEnded?: string;
  /** New files in the session, with what earlier actions print in the background. */
  backgroundOutput?: string[];
}

/** The tool that runs code, as a model's API takes it. */
export interface ToolDescription {
  name: string;
  description: string;
  inputSchema: JsonSchema;
}

export interface Result {
  actionId: string;
  toolCallId?: string;
  ok: boolean;
  status: "ok" | "error" | "timeout" | "memory" | "blocked" | "cancelled";
  exitCode: number;
  /** Why Cordon ended the action, if it did. */
  reason?: string;
  stdout: string;
  stderr: string;
  truncated: boolean;
  durationMs: number;
  enforcers: string[];
  labels: string[];
  labelSources: Label[];
  violations: Violation[];
  toolCalls: ToolCall[];
  files: OutputFile[];
  /** In notebook mode, a MIME bundle for each thing displayed, and last for a final expression's value. */
  results: { "text/plain": string; [mediaType: string]: unknown }[];
  /** The plain text of the last of `results`. */
  text?: string;
  /** With `narrate`, the result in words for a model. */
  narration?: string;
  session?: SessionState;
  /** The controller's JSON, which has further fields. */
  raw: Record<string, unknown>;
}

export type Json = Record<string, unknown>;

/** Only for values whose every key is the controller's own. */
function inCamelCase(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(inCamelCase);
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(
    Object.entries(value)
      .filter(([, member]) => member !== null)
      .map(([key, member]) => [key.replace(/_(.)/g, (_, next) => next.toUpperCase()), inCamelCase(member)]),
  );
}

export function readLabels(raw: Json): Label[] {
  return inCamelCase(raw.label_sources ?? []) as Label[];
}

export function readResult(raw: Json): Result {
  const files = raw.files as { path: string; size: number; media_type: string; content?: string }[];
  const results = (raw.results ?? []) as Result["results"];
  return {
    actionId: raw.action_id as string,
    toolCallId: (raw.tool_call_id as string) || undefined,
    ok: raw.status === "ok",
    status: raw.status as Result["status"],
    exitCode: raw.exit_code as number,
    reason: raw.reason as string | undefined,
    stdout: raw.stdout as string,
    stderr: raw.stderr as string,
    truncated: raw.truncated as boolean,
    durationMs: raw.duration_ms as number,
    enforcers: raw.enforcers as string[],
    labels: raw.labels as string[],
    labelSources: readLabels(raw),
    violations: inCamelCase(raw.violations) as Violation[],
    toolCalls: raw.tool_calls as ToolCall[],
    files: files.map(({ path, size, media_type, content }) => ({
      path,
      size,
      mediaType: media_type,
      content: content === undefined ? undefined : Buffer.from(content, "base64"),
    })),
    results,
    text: results.at(-1)?.["text/plain"],
    narration: raw.narration as string | undefined,
    session: inCamelCase(raw.session) as SessionState | undefined,
    raw,
  };
}
