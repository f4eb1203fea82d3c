// Drives `cordon mcp` with an official client. Usage: node client.mjs legacy|modern CORDON [ARG...]
// Each line on stdin is {code, meta} or "list" or "cancel"; each outcome is a line on stdout.
import { createInterface } from "node:readline";

const [era, command, ...args] = process.argv.slice(2);
const modern = era === "modern";
const root = modern ? "@modelcontextprotocol/client" : "@modelcontextprotocol/sdk/client";
const { Client } = await import(modern ? root : `${root}/index.js`);
const { StdioClientTransport } = await import(modern ? `${root}/stdio` : `${root}/stdio.js`);

const client = new Client(
  { name: `official-${era}`, version: "1" },
  { capabilities: { elicitation: { form: {} } }, ...(modern && { versionNegotiation: { mode: { pin: "2026-07-28" } } }) },
);
const elicitation = modern ? "elicitation/create" : (await import("@modelcontextprotocol/sdk/types.js")).ElicitRequestSchema;
client.setRequestHandler(elicitation, ({ params }) =>
  params.message.includes("please") ? { action: "accept", content: { approve: true } } : { action: "decline" },
);
await client.connect(new StdioClientTransport({ command, args, env: process.env }));

let running;
const print = (value) => console.log(JSON.stringify(value));
for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  if (order === "cancel") {
    running.abort();
  } else if (order === "list") {
    print(await client.listTools());
  } else {
    running = new AbortController();
    const params = { name: "execute_code", arguments: { code: order.code }, _meta: order.meta };
    const options = { signal: running.signal };
    const call = modern ? client.callTool(params, options) : client.callTool(params, undefined, options);
    call.then(print, (error) => print({ thrown: String(error) }));
  }
}
await client.close();
