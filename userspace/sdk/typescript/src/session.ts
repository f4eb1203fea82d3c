import { randomUUID } from "node:crypto";
import type { Client } from "./client.js";
import {
  asParams,
  checkOptions,
  combine,
  type RunOptions,
  SESSION_OPTIONS,
  type SessionOptions,
} from "./options.js";
import { CordonError, type Json, type Result, type ToolDescription } from "./results.js";
import { FILE_PART_BYTES } from "./transport.js";

type Content = string | Uint8Array | AsyncIterable<string | Uint8Array>;

/** At least one part, so that an empty file is written too. */
async function* partsOf(content: Content): AsyncGenerator<Buffer> {
  let held: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of typeof content === "string" || content instanceof Uint8Array
    ? [content]
    : content) {
    // A copy, since a stream may fill the same memory again.
    const bytes = Buffer.from(chunk);
    held.push(bytes);
    size += bytes.length;
    if (size <= FILE_PART_BYTES) continue;
    let rest = Buffer.concat(held);
    for (; rest.length > FILE_PART_BYTES; rest = rest.subarray(FILE_PART_BYTES))
      yield rest.subarray(0, FILE_PART_BYTES);
    held = [rest];
    size = rest.length;
  }
  yield Buffer.concat(held);
}

/** Globals, imports, private files and background processes last from one action to the next. */
export class Session {
  readonly name: string;
  readonly #client: Client;
  readonly #shared: RunOptions;
  #isClosed = false;

  constructor(client: Client, options: SessionOptions & { name?: string }) {
    checkOptions(options, { name: null, ...SESSION_OPTIONS });
    const { name = `sdk-${randomUUID()}`, ...shared } = options;
    this.name = name;
    this.#client = client;
    this.#shared = { ...shared, session: name };
  }

  async run(code: string, options: RunOptions = {}): Promise<Result> {
    return this.#client.run(code, this.#options(options));
  }

  async exec(argv: readonly string[], options: RunOptions = {}): Promise<Result> {
    return this.#client.exec(argv, this.#options(options));
  }

  async describeTool(options: RunOptions = {}): Promise<ToolDescription> {
    return this.#client.describeTool(this.#options(options));
  }

  /** Writes text, bytes or a stream to `path` in the guest. */
  async put(path: string, content: Content, { signal }: { signal?: AbortSignal } = {}): Promise<void> {
    let offset = 0;
    for await (const part of partsOf(content)) {
      await this.#client.transport.putFile(this.#transfer(path), offset, part, signal);
      offset += part.length;
    }
  }

  /** Reads a file in the guest, of any size. */
  async get(path: string, { signal }: { signal?: AbortSignal } = {}): Promise<Buffer> {
    return this.#client.transport.getFile(this.#transfer(path), signal);
  }

  /** Ends the guest, and all that runs in it. */
  async close(): Promise<void> {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#client.labels.endSession(this.name);
    try {
      await this.#client.transport.closeSession(this.name);
    } catch (error) {
      if (!(error instanceof CordonError)) throw error; // a controller that is gone has no sessions
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #options(own: RunOptions): RunOptions {
    if (this.#isClosed) throw new CordonError("the session is closed");
    return combine(this.#shared, own);
  }

  #transfer(path: string): Json {
    const options = this.#options({});
    return { ...asParams(options), labels: this.#client.labels.param(options), path };
  }
}
