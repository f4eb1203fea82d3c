/** Code mode for the Vercel AI SDK. */

import { randomUUID } from "node:crypto";
import { type Tool as AiTool, asSchema, jsonSchema, type ToolSet } from "ai";
import type { RunOptions } from "./options.js";
import type { Result } from "./results.js";
import type { Sandbox } from "./sandbox.js";
import { Session } from "./session.js";
import type { JsonSchema, Tool } from "./tools.js";

type Call = Parameters<NonNullable<AiTool["execute"]>>[1];

export interface CodeToolOptions
  extends Omit<RunOptions, "tools" | "conversationId" | "toolCallId" | "signal"> {
  /** The AI SDK's tools, for the model's program to call. */
  tools?: ToolSet;
  /** Calls with the same id share their labels. Without one, all of this tool's calls do. */
  conversationId?: string | ((call: Call) => string | undefined);
  /** Gets each whole result, with its files and figures. The model gets only the narration. */
  onResult?: (result: Result) => void | Promise<void>;
}

/** A tool that streams gives its result last. */
async function finalValue(output: unknown): Promise<unknown> {
  if (typeof output !== "object" || output === null || !(Symbol.asyncIterator in output)) return output;
  let last: unknown;
  for await (const value of output as AsyncIterable<unknown>) last = value;
  return last;
}

/** Gives the tool for one of the model's calls. */
async function adapt(name: string, theirs: ToolSet[string]): Promise<(call?: Call) => Tool> {
  const { execute } = theirs;
  if (!execute) throw new TypeError(`the tool ${name} has no execute function, so a program cannot call it`);
  if (theirs.needsApproval)
    throw new TypeError(`a program's call would skip ${name}'s needsApproval; use [tools] ask in the policy`);
  const schema = asSchema(theirs.inputSchema);
  const described = {
    name,
    description: typeof theirs.description === "string" ? theirs.description : "",
    inputSchema: (await schema.jsonSchema) as JsonSchema,
    outputSchema: theirs.outputSchema && ((await asSchema(theirs.outputSchema).jsonSchema) as JsonSchema),
  };
  return (call) => ({
    ...described,
    async invoke(args, { signal }) {
      const parsed = (await schema.validate?.(args)) ?? { success: true, value: args };
      if (!parsed.success) throw parsed.error;
      return finalValue(await execute.call(theirs, parsed.value, { ...(call as Call), abortSignal: signal }));
    },
  });
}

/** One tool that runs the model's program in `sandbox`, and logs it under the model's call id. */
export async function codeTool(
  sandbox: Sandbox | Session,
  options: CodeToolOptions = {},
): Promise<AiTool<{ code: string }, string>> {
  const { tools = {}, conversationId, onResult, ...rest } = options;
  const adapted = await Promise.all(Object.entries(tools).map(([name, theirs]) => adapt(name, theirs)));
  const shared = { notebook: true, ...rest, narrate: true };
  const described = await sandbox.describeTool({ ...shared, tools: adapted.map((forCall) => forCall()) });
  // With no id, each call would shed the labels of those before it. A session keeps its own.
  const fallback = sandbox instanceof Session ? undefined : `sdk-${randomUUID()}`;
  return {
    description: described.description,
    inputSchema: jsonSchema<{ code: string }>(described.inputSchema),
    async execute({ code }, call) {
      const result = await sandbox.run(code, {
        ...shared,
        tools: adapted.map((forCall) => forCall(call)),
        toolCallId: call.toolCallId,
        conversationId:
          (typeof conversationId === "function" ? conversationId(call) : conversationId) || fallback,
        signal: call.abortSignal,
      });
      await onResult?.(result);
      return result.narration ?? "";
    },
  };
}
