/** The HTTP API. Each request has a connection to itself, so closing that connection cancels it. */

import type { IncomingMessage } from "node:http";
import { Agent, request as httpsRequest } from "node:https";
import { buffer } from "node:stream/consumers";
import { createSecureContext, type SecureContextOptions } from "node:tls";
import { urlToHttpOptions } from "node:url";
import { CordonError, type Json } from "./results.js";
import { encodeJson, Lines, type OutputPart, type Request, type Transport } from "./transport.js";

/** Well under the time after which a controller closes an idle connection. */
const IDLE_MS = 4000;
const MAX_ERROR_CHARACTERS = 500;
const CODES: Record<string, number> = { invalid: -32602, forbidden: -32602, set_up: -32000, busy: -32001 };

interface Refusal {
  code: string;
  message: string;
}

function refused({ code, message }: Refusal): CordonError {
  return new CordonError(message, CODES[code]);
}

async function failure(response: IncomingMessage): Promise<CordonError> {
  const text = (await buffer(response)).toString();
  try {
    return refused(JSON.parse(text).error);
  } catch {
    return new CordonError(`HTTP ${response.statusCode}: ${text.trim().slice(0, MAX_ERROR_CHARACTERS)}`);
  }
}

/** The name is in the URL, so that a load balancer can keep the session on its controller. */
function sessionPath(name: unknown): string {
  return `/v1/sessions/${encodeURIComponent(String(name))}`;
}

function filePath({ session, path }: Json): string {
  if (!String(path).startsWith("/")) throw new CordonError(`over HTTPS a path must be absolute: ${path}`);
  return `${sessionPath(session)}/files${String(path).split("/").map(encodeURIComponent).join("/")}`;
}

export class HttpsTransport implements Transport {
  readonly #url: URL;
  readonly #headers: Record<string, string>;
  readonly #agent: Agent;
  #isClosed = false;

  constructor(url: string | URL, token?: string, tls?: SecureContextOptions) {
    this.#url = new URL(url);
    if (this.#url.protocol !== "https:" || this.#url.username || this.#url.password || this.#url.search)
      throw new TypeError("`url` must be https://HOST[:PORT][/PATH]");
    this.#headers = token ? { authorization: `Bearer ${token.trim()}` } : {};
    this.#agent = new Agent({ secureContext: createSecureContext(tls), keepAlive: true, timeout: IDLE_MS });
  }

  async send({ method, params, onOutput, onResult, signal }: Request): Promise<Json> {
    const actions = params.session ? `${sessionPath(params.session)}/actions` : "/v1/actions";
    const path = method === "describe_tool" ? "/v1/tool" : actions;
    let result: Json | undefined;
    const lines = new Lines();
    for await (const chunk of this.#exchange("POST", path, encodeJson(params), signal)) {
      for (const line of lines.take(chunk)) {
        const message = this.#parse(line);
        if (!params.stream) result = message;
        else if (message.output) onOutput?.(message.output as OutputPart);
        else if (message.error) throw refused(message.error as Refusal);
        else result = message.result as Json;
      }
    }
    if (!result) throw new CordonError("the controller was lost: its answer is incomplete");
    onResult?.(result);
    return result;
  }

  async putFile(params: Json, offset: number, part: Buffer, signal?: AbortSignal): Promise<void> {
    await buffer(this.#exchange("PUT", `${filePath(params)}?offset=${offset}`, part, signal));
  }

  async getFile(params: Json, signal?: AbortSignal): Promise<Buffer> {
    return buffer(this.#exchange("GET", filePath(params), undefined, signal));
  }

  async closeSession(name: string): Promise<void> {
    await buffer(this.#exchange("DELETE", sessionPath(name)));
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#agent.destroy();
  }

  #parse(line: string): Json {
    try {
      return JSON.parse(line);
    } catch {
      throw new CordonError(`${this.#url.host} does not answer as a controller`);
    }
  }

  /** The answer's body. Leaving it unfinished closes the connection. Nothing is sent twice: it may have run. */
  async *#exchange(method: string, path: string, body?: string | Buffer, signal?: AbortSignal) {
    if (this.#isClosed) throw new CordonError("the sandbox is closed");
    signal?.throwIfAborted();
    const type = typeof body === "string" ? "application/json" : "application/octet-stream";
    const headers = { ...this.#headers, "content-type": type };
    const target = this.#url.pathname.replace(/\/+$/, "") + path;
    // Given the URL itself, Node 18.20 takes the path from it too.
    const { hostname, port } = urlToHttpOptions(this.#url);
    try {
      const response = await new Promise<IncomingMessage>((resolve, reject) => {
        httpsRequest({ hostname, port, method, path: target, headers, agent: this.#agent, signal }, resolve)
          .on("error", reject)
          .end(body);
      });
      if ((response.statusCode ?? 0) >= 300) throw await failure(response);
      yield* response as AsyncIterable<Buffer>;
    } catch (error) {
      signal?.throwIfAborted();
      if (error instanceof CordonError) throw error;
      const { message, code } = error as NodeJS.ErrnoException;
      throw new CordonError(`the request to the controller at ${this.#url.host} failed: ${message || code}`);
    }
  }
}
