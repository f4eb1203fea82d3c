import { Client } from "./client.js";
import type { RunOptions, SandboxOptions, SessionOptions } from "./options.js";
import type { Result, ToolDescription } from "./results.js";
import { Session } from "./session.js";

/** Runs actions, any number at once. An idle one does not keep the process alive. */
export class Sandbox {
  readonly #client: Client;

  /** Uses the controller at `socket` or `url`, or else starts a private one with the first action. */
  constructor(options: SandboxOptions = {}) {
    this.#client = new Client(options);
  }

  /** Runs `code` in a fresh guest. Rejects with a CordonError if it cannot run. */
  run(code: string, options: RunOptions = {}): Promise<Result> {
    return this.#client.run(code, options);
  }

  /** Runs a program, which is an absolute path or a name in the guest's PATH. Otherwise like `run`. */
  exec(argv: readonly string[], options: RunOptions = {}): Promise<Result> {
    return this.#client.exec(argv, options);
  }

  /** What to tell a model about `run` with these options: the language, the policy and the tools. */
  describeTool(options: RunOptions = {}): Promise<ToolDescription> {
    return this.#client.describeTool(options);
  }

  /** One guest for many actions. It starts with the first; with a name, it may be running already. */
  session(options: SessionOptions & { name?: string } = {}): Session {
    return new Session(this.#client, options);
  }

  /** Cancels running actions, and stops a private controller. */
  close(): Promise<void> {
    return this.#client.transport.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

let shared: Sandbox | undefined;

/** Sandbox.run under the default policy, on a private controller that starts with the first call. */
export function run(code: string, options: RunOptions = {}): Promise<Result> {
  shared ??= new Sandbox();
  return shared.run(code, options);
}
