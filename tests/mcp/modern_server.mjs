// A 2026-07-28 server from the official SDK. Usage: node modern_server.mjs stdio|http (http prints its port).
import { createServer } from "node:http";
import { McpServer, createMcpHandler, fromJsonSchema } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

function build() {
  const server = new McpServer({ name: "modern", version: "1" });
  const inputSchema = fromJsonSchema({
    type: "object",
    properties: { region: { type: "string", "x-mcp-header": "Region" } },
    required: ["region"],
  });
  server.registerTool("locate", { inputSchema }, ({ region }) => ({ content: [{ type: "text", text: `in ${region}` }] }));
  return server;
}

if (process.argv[2] === "stdio") {
  serveStdio(build, { legacy: "reject" });
} else {
  const handler = createMcpHandler(build, { legacy: "reject" });
  const listener = createServer(async (incoming, outgoing) => {
    const { method, headers } = incoming;
    const reply = await handler.fetch(
      new Request(`http://${headers.host}${incoming.url}`, { method, headers, body: incoming, duplex: "half" }),
    );
    outgoing.writeHead(reply.status, Object.fromEntries(reply.headers));
    for await (const chunk of reply.body ?? []) outgoing.write(chunk);
    outgoing.end();
  });
  listener.listen(0, "127.0.0.1", () => console.log(listener.address().port));
}
