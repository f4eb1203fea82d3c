// callTool and its like: Node's end of the broker. userspace/broker/tool_access.cpp has the wire format.
"use strict";

const SOCKET = "/run/cordon/tools.sock";
// Each call in flight has a connection, and the broker takes 1,024 from an action.
const MOST_CONNECTIONS = 256;
const LENGTH_BYTES = 4;

/** A tool failed, took too long or was given arguments that its schema refuses. */
class ToolError extends Error {}
ToolError.prototype.name = "ToolError";

/** The policy or the approver refused a call. */
class PermissionError extends Error {}
PermissionError.prototype.name = "PermissionError";
PermissionError.prototype.code = "EACCES";

/** @type {import("node:net").Socket[]} */
const idle = [];
/** @type {(() => void)[]} */
const waiting = [];
let inFlight = 0;

/** @type {(stack: string) => number} */
let lineOf = () => 0;

/**
 * Closing the connection is what cancels a call.
 * @param {string} request
 * @param {AbortSignal} [signal]
 * @returns {Promise<string>}
 */
function exchange(request, signal) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const socket = idle.pop() ?? require("node:net").connect(SOCKET).on("error", () => {});
    const chunks = [];
    let missing;
    const finish = () => {
      signal?.removeEventListener("abort", abort);
      socket.off("data", receive).off("close", lose);
    };
    const fail = (error) => {
      finish();
      socket.destroy();
      reject(error);
    };
    const abort = () => fail(signal.reason);
    const lose = () => fail(new ToolError("the connection to the tool broker was lost"));
    const receive = (chunk) => {
      chunks.push(chunk);
      if (missing === undefined) {
        const start = Buffer.concat(chunks);
        if (start.length < LENGTH_BYTES) return;
        missing = LENGTH_BYTES + start.readUInt32LE() - start.length;
      } else {
        missing -= chunk.length;
      }
      if (missing > 0) return;
      finish();
      idle.push(socket.unref());
      resolve(Buffer.concat(chunks).toString("utf8", LENGTH_BYTES));
    };
    if (socket.destroyed) return lose();
    signal?.addEventListener("abort", abort);
    const frame = Buffer.allocUnsafe(LENGTH_BYTES + Buffer.byteLength(request));
    frame.writeUInt32LE(frame.write(request, LENGTH_BYTES));
    socket.ref().on("data", receive).on("close", lose).write(frame);
  });
}

/**
 * @param {string} request
 * @param {Error} site made while the caller was still on the stack
 * @param {AbortSignal} [signal]
 */
async function ask(request, site, signal) {
  if (inFlight === MOST_CONNECTIONS) await new Promise((resolve) => waiting.push(resolve));
  else inFlight += 1;
  let reply;
  try {
    reply = await exchange(request, signal);
  } finally {
    if (waiting.length > 0) waiting.shift()();
    else inFlight -= 1;
  }
  if (reply[0] === "V") return JSON.parse(reply.slice(1));
  const message = reply.slice(1).replace("; list_tools() shows", "; listTools() shows");
  const error = new (reply[0] === "D" ? PermissionError : ToolError)(message);
  error.stack = error + String(site.stack).replace(/^.*/, "");
  throw error;
}

/** @param {"call" | "whole"} verb */
function caller(verb) {
  return async (name, args = {}, { signal } = {}) => {
    if (typeof name !== "string" || /\p{Cc}/u.test(name)) throw new TypeError("a tool's name must come first");
    const site = new Error();
    return ask(`${verb}\n${lineOf(String(site.stack))}\n${name}\n${JSON.stringify(args)}`, site, signal);
  };
}

const callTool = caller("call");
const callToolResult = caller("whole");
const listTools = (query = "") => ask(`list-javascript\n${query}`, new Error());

/**
 * Any name is taken, so that the broker answers a mistyped one, and sees a refused one.
 * @param {string[]} names
 */
function namespace(names) {
  const tools = (args, options) => callTool(names.join("."), args, options);
  // `await` and JSON.stringify look for the last two on anything.
  const isName = (key) => typeof key === "string" && key !== "then" && key !== "toJSON";
  return new Proxy(tools, { get: (_, key) => (isName(key) ? namespace([...names, key]) : undefined) });
}

const tools = namespace([]);

module.exports = { callTool, callToolResult, listTools, tools, ToolError, PermissionError };
// Not enumerable: it is for action.js.
Object.defineProperty(module.exports, "findLinesWith", { value: (find) => (lineOf = find) });
