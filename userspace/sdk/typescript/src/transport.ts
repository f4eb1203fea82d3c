/** What a sandbox needs from its way to a controller. */

import type { Approve } from "./options.js";
import type { Json } from "./results.js";
import type { Tool } from "./tools.js";

export const FILE_PART_BYTES = 4 << 20;

export interface OutputPart {
  stream: "stdout" | "stderr";
  base64: string;
  label_sources?: Json[];
}

export interface Request {
  method: string;
  params: Json;
  tools?: ReadonlyMap<string, Tool>;
  approve?: Approve;
  /** What it throws cancels the request, and is the request's failure. */
  onOutput?(part: OutputPart): void;
  /** Gets the result even if that comes after `signal` has aborted. */
  onResult?(result: Json): void;
  signal?: AbortSignal;
}

export interface Transport {
  /** For `run`, `exec` and `describe_tool`. */
  send(request: Request): Promise<Json>;
  putFile(params: Json, offset: number, part: Buffer, signal?: AbortSignal): Promise<void>;
  getFile(params: Json, signal?: AbortSignal): Promise<Buffer>;
  closeSession(name: string): Promise<void>;
  close(): Promise<void>;
}

/** Unlike node:readline, it ends a line only at a line feed. */
export class Lines {
  #partial: Buffer[] = [];

  *take(chunk: Buffer): Generator<string> {
    let start = 0;
    for (let end = chunk.indexOf(10); end >= 0; end = chunk.indexOf(10, start)) {
      const last = chunk.subarray(start, end);
      const line = this.#partial.length ? Buffer.concat([...this.#partial.splice(0), last]) : last;
      start = end + 1;
      yield line.toString();
    }
    if (start < chunk.length) this.#partial.push(chunk.subarray(start));
  }
}

/** Settles as `work` does, or rejects as soon as `signal` aborts. */
export function unlessAborted<Value>(work: Promise<Value>, signal?: AbortSignal): Promise<Value> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    signal.addEventListener("abort", abort, { once: true });
    if (signal.aborted) abort();
    work.finally(() => signal.removeEventListener("abort", abort)).then(resolve, reject);
  });
}

/** JSON.stringify would turn these into `{}` and `null`. */
function plainValue(_key: string, value: unknown): unknown {
  if (value instanceof Set) return [...value];
  if (value instanceof Map) return Object.fromEntries(value);
  if (typeof value === "number" && !Number.isFinite(value)) throw new TypeError(`${value} has no JSON form`);
  return value;
}

export function encodeJson(value: Json): string {
  return JSON.stringify(value, plainValue);
}

/** The id comes early, so that the controller can fail one call for a message that is past its limits. */
export function encodeMessage(message: Json): string {
  return `${encodeJson({ jsonrpc: "2.0", ...message })}\n`;
}
