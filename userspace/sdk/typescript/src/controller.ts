/** `cordon serve`, on a socket in a folder that only this user can enter. It ends with this process. */

import { type ChildProcess, spawn } from "node:child_process";
import { closeSync, existsSync, mkdtempSync, openSync, readFileSync, rmSync } from "node:fs";
import type { Socket } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { CordonError } from "./results.js";

const STOP_PATIENCE_MS = 10_000;

const folders = new Set<string>();

function remove(folder: string): void {
  folders.delete(folder);
  rmSync(folder, { recursive: true, force: true });
}

process.once("exit", () => folders.forEach(remove));

/** $CORDON_BINARY, else `cordon` in PATH, else the build of the source tree that holds this file. */
function findBinary(): string {
  const places = (process.env.PATH ?? "").split(delimiter).filter(Boolean);
  if (import.meta.url?.endsWith("/userspace/sdk/typescript/dist/controller.js"))
    places.push(fileURLToPath(`${import.meta.url}/../../../../../build`));
  const found = process.env.CORDON_BINARY || places.map((place) => join(place, "cordon")).find(existsSync);
  if (!found) throw new CordonError("cannot find the cordon binary; put it in PATH or set CORDON_BINARY");
  return found;
}

export class PrivateController {
  /** The socket's path, once the controller listens there. */
  readonly ready: Promise<string>;
  hasEnded = false;
  readonly #process: ChildProcess;
  readonly #ended: Promise<string>;

  constructor(flags: readonly string[], program = findBinary()) {
    const folder = mkdtempSync(join(tmpdir(), "cordon-"));
    folders.add(folder);
    const socket = join(folder, "api.sock");
    const errors = openSync(join(folder, "errors"), "w");
    const child = spawn(program, ["serve", "--socket", socket, "--exit-with-stdin", ...flags], {
      stdio: ["pipe", "pipe", errors],
      env: { ...process.env, NOTIFY_SOCKET: undefined },
      detached: true, // Ctrl-C is for this process to handle
    });
    closeSync(errors);
    this.#process = child;
    this.#ended = new Promise<string | undefined>((resolve) => {
      child.on("error", (error) => resolve(`cannot start ${program}: ${error.message}`));
      child.once("exit", () => resolve(undefined));
    }).then((failure) => {
      this.hasEnded = true;
      const said = existsSync(folder) ? readFileSync(join(folder, "errors"), "utf8").trim() : "";
      remove(folder);
      return failure ?? (said || `${program} ended at once`);
    });
    this.ready = new Promise((resolve, reject) => {
      child.stdout?.once("data", () => {
        for (const handle of [child, child.stdin as Socket, child.stdout as Socket]) handle.unref();
        resolve(socket);
      });
      this.#ended.then((why) => reject(new CordonError(why)), reject);
    });
  }

  async stop(): Promise<void> {
    const overdue = setTimeout(() => this.#process.kill("SIGKILL"), STOP_PATIENCE_MS);
    this.#process.ref();
    this.#process.kill();
    await this.#ended;
    clearTimeout(overdue);
  }
}
