/** Runs an agent's code in a fresh KVM guest, with your functions as its tools. */

export type { Approve, RunOptions, SandboxOptions, SessionOptions } from "./options.js";
export type {
  ApprovalRequest,
  Label,
  OutputFile,
  Result,
  SessionState,
  ToolCall,
  ToolDescription,
  Violation,
} from "./results.js";
export { CordonError } from "./results.js";
export { run, Sandbox } from "./sandbox.js";
export type { Session } from "./session.js";
export type { JsonSchema, Tool, ToolContext } from "./tools.js";
export { tool } from "./tools.js";
