// Prints what the model was told.

import assert from "node:assert/strict";
import { Sandbox } from "@cordon/sdk";
import { codeTool } from "@cordon/sdk/ai";
import { generateText, jsonSchema, stepCountIs, tool } from "ai";
import * as mocks from "ai/test";
import { z } from "zod";

const PROGRAMS = JSON.parse(process.env.PROGRAMS);
const MockModel = mocks.MockLanguageModelV4 ?? mocks.MockLanguageModelV3;

const find_customer = tool({
  description: "Looks a customer up.",
  inputSchema: z.object({ name: z.string(), limit: z.int().default(10) }),
  async *execute({ name, limit }) {
    if (name !== "Acme") throw new Error("no such customer");
    yield { orders: 0 };
    yield { orders: Math.min(3, limit) };
  },
});
const whoami = tool({ inputSchema: jsonSchema({ type: "object" }), execute: (_, { messages }) => messages[0].content });
const send = tool({ inputSchema: z.object({ text: z.string() }), execute: () => "sent" });

async function converse(execute_code, programs, prompt, abortSignal) {
  const turns = programs.map((code, index) => (
    { type: "tool-call", toolCallId: `call_${index + 1}`, toolName: "execute_code", input: JSON.stringify({ code }) }
  ));
  const model = new MockModel({
    doGenerate: async () => ({
      finishReason: { unified: turns.length ? "tool-calls" : "stop" },
      content: [turns.shift() ?? { type: "text", text: "done" }],
      usage: { inputTokens: {}, outputTokens: {} },
      warnings: [],
    }),
  });
  await generateText({ model, tools: { execute_code }, prompt, abortSignal, stopWhen: stepCountIs(9) });
  const last = model.doGenerateCalls.at(-1);
  const results = last.prompt.filter(({ role }) => role === "tool");
  return [last.tools[0].description, ...results.map(({ content }) => content[0].output.value)];
}

const sandbox = new Sandbox({ policy: process.env.POLICY });
const tools = { find_customer, whoami, send };
console.log(JSON.stringify(await converse(await codeTool(sandbox, { tools }), PROGRAMS, "ada")));

const byUser = await codeTool(sandbox, { tools, conversationId: ({ messages }) => messages[0].content });
await converse(byUser, PROGRAMS.slice(0, 1), "ada");
assert.match((await converse(byUser, PROGRAMS.slice(1), "ada"))[1], /keep-in/);
assert.equal((await converse(byUser, PROGRAMS.slice(1), "bob"))[1], "'sent'\n");

const stop = new AbortController();
const stopped = await codeTool(sandbox, { onStdout: () => stop.abort() });
const endless = "import time; print(flush=True); time.sleep(600)";
const outcome = await converse(stopped, [endless], "ada", stop.signal).then((told) => told[1], String);
assert.match(outcome, /abort/i);

await assert.rejects(codeTool(sandbox, { tools: { send: { ...send, needsApproval: true } } }), /needsApproval/);
await sandbox.close();
