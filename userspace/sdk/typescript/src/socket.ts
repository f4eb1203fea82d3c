/** The socket API. All of a sandbox's requests share one connection. */

import { AsyncResource } from "node:async_hooks";
import { connect, type Socket } from "node:net";
import { answer, type Callback } from "./callbacks.js";
import { PrivateController } from "./controller.js";
import { CordonError, type Json } from "./results.js";
import {
  encodeMessage,
  Lines,
  type OutputPart,
  type Request,
  type Transport,
  unlessAborted,
} from "./transport.js";

interface Sent {
  request: Request;
  /** The caller's, so that its tools see its AsyncLocalStorage. */
  scope: AsyncResource;
  resolve(result: Json): void;
  reject(error: unknown): void;
}

interface Message {
  id?: string | number | null;
  result?: Json;
  error?: { message: string; code: number };
  method?: string;
  params: Json;
}

class Connection {
  isOpen = true;
  readonly #socket: Socket;
  #lastId = 0;
  readonly #awaited = new Map<unknown, Sent>();
  /** A session's background work may call the tools of an action that has ended. */
  readonly #lasting = new Map<unknown, Sent>();
  readonly #working = new Map<unknown, AbortController>();

  constructor(path: string) {
    const lines = new Lines();
    let failure = `cannot reach the controller at ${path}`;
    this.#socket = connect({ path }, () => {
      failure = "the controller was lost";
    });
    this.#socket.on("data", (chunk: Buffer) => {
      try {
        for (const line of lines.take(chunk)) this.#take(JSON.parse(line), line);
      } catch (error) {
        this.close(`cannot read the controller's answer: ${error}`);
      }
    });
    this.#socket.on("error", (error: NodeJS.ErrnoException) => this.close(`${failure}: ${error.code}`));
    this.#socket.on("end", () => this.close("the controller closed the connection"));
  }

  send(request: Request): Promise<Json> {
    const { method, params, signal } = request;
    signal?.throwIfAborted();
    // A string, so that it is never the id of one of the controller's own requests.
    const id = `r${++this.#lastId}`;
    const line = encodeMessage({ id, method, params });
    const cancel = () => this.#cancel(id, signal?.reason);
    signal?.addEventListener("abort", cancel, { once: true });
    return new Promise<Json>((resolve, reject) => {
      this.#awaited.set(id, { request, scope: new AsyncResource("cordon"), resolve, reject });
      this.#socket.ref().write(line);
    }).finally(() => signal?.removeEventListener("abort", cancel));
  }

  forgetSession(name: string): void {
    for (const [id, { request }] of this.#lasting)
      if (request.params.session === name) this.#lasting.delete(id);
  }

  close(why: string): void {
    this.isOpen = false;
    this.#socket.destroy();
    for (const sent of this.#awaited.values()) sent.reject(new CordonError(why));
    for (const work of this.#working.values()) work.abort(new CordonError(why));
    for (const map of [this.#awaited, this.#lasting, this.#working]) map.clear();
  }

  #cancel(id: unknown, reason: unknown): void {
    const sent = this.#awaited.get(id);
    if (!sent) return;
    sent.request = { method: sent.request.method, params: {}, onResult: sent.request.onResult };
    sent.reject(reason);
    this.#socket.write(encodeMessage({ method: "cancel", params: { id } }));
  }

  #take(message: Message, line: string): void {
    if (message.method === "output") {
      const id = message.params.request_id;
      const sent = this.#awaited.get(id);
      try {
        sent?.scope.runInAsyncScope(() => sent.request.onOutput?.(message.params as unknown as OutputPart));
      } catch (error) {
        this.#cancel(id, error);
      }
    } else if (message.method === "cancel_call") {
      this.#working.get(message.params.id)?.abort();
      this.#working.delete(message.params.id);
    } else if (message.method) {
      if (message.id !== undefined) this.#answer(message, line);
    } else if (message.id === null) {
      for (const id of [...this.#awaited.keys()]) this.#settle(id, message);
    } else {
      this.#settle(message.id, message);
    }
  }

  #answer(message: Message, line: string): void {
    const sent = this.#awaited.get(message.params.request_id) ?? this.#lasting.get(message.params.request_id);
    const work = new AbortController();
    this.#working.set(message.id, work);
    const respond = async () => {
      const response = await answer(message as Callback, line, sent?.request, work.signal);
      if (this.#working.delete(message.id)) this.#socket.write(response);
    };
    void (sent ? sent.scope.runInAsyncScope(respond) : respond());
  }

  #settle(id: unknown, { result = {}, error }: Message): void {
    const sent = this.#awaited.get(id);
    if (!sent) return;
    this.#awaited.delete(id);
    if (this.#awaited.size === 0) this.#socket.unref();
    if (error) {
      sent.reject(new CordonError(error.message, error.code));
      return;
    }
    const { method, params, tools, approve, onResult } = sent.request;
    onResult?.(result);
    sent.resolve(result);
    if (result.session && (tools?.size || approve)) {
      const request = { method, params: { session: params.session }, tools, approve };
      this.#lasting.set(id, { request, scope: sent.scope, resolve() {}, reject() {} });
    }
  }
}

export class SocketTransport implements Transport {
  #connection?: Connection;
  #controller?: PrivateController;
  #isClosed = false;

  /** With no `path`, the first request starts a private controller. */
  constructor(
    private readonly path: string | undefined,
    private readonly flags: readonly string[],
    private readonly binary: string | undefined,
  ) {}

  async send(request: Request): Promise<Json> {
    const open = this.#connection?.isOpen ? this.#connection : undefined;
    return (open ?? (await unlessAborted(this.#connect(), request.signal))).send(request);
  }

  async putFile(shared: Json, offset: number, part: Buffer, signal?: AbortSignal): Promise<void> {
    await this.send({
      method: "put_file",
      params: { ...shared, offset, content: part.toString("base64") },
      signal,
    });
  }

  /** Up to the size that the file had when its first part was read. */
  async getFile(shared: Json, signal?: AbortSignal): Promise<Buffer> {
    const parts: Buffer[] = [];
    let size: number | undefined;
    for (let offset = 0; size === undefined || offset < size; ) {
      const answer = await this.send({ method: "get_file", params: { ...shared, offset }, signal });
      const part = Buffer.from(answer.content as string, "base64");
      size ??= Math.max(answer.size as number, part.length);
      if (part.length === 0 && offset < size)
        throw new CordonError(`cannot read ${shared.path}: it shrank while it was being read`);
      parts.push(part);
      offset += part.length;
    }
    return Buffer.concat(parts, size);
  }

  async closeSession(name: string): Promise<void> {
    if (this.path || this.#controller?.hasEnded === false)
      await this.send({ method: "close_session", params: { session: name } });
    this.#connection?.forgetSession(name);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#connection?.close("the sandbox is closed");
    await this.#controller?.stop();
  }

  async #connect(): Promise<Connection> {
    const path = this.#isClosed ? undefined : (this.path ?? (await this.#privateSocket()));
    if (path === undefined || this.#isClosed) throw new CordonError("the sandbox is closed");
    if (!this.#connection?.isOpen) this.#connection = new Connection(path);
    return this.#connection;
  }

  #privateSocket(): Promise<string> {
    if (!this.#controller || this.#controller.hasEnded)
      this.#controller = new PrivateController(this.flags, this.binary);
    return this.#controller.ready;
  }
}
