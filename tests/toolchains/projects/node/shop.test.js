const assert = require("node:assert");
const { once } = require("node:events");
const http = require("node:http");
const test = require("node:test");
const greeting = require("@shop/greeting");

test("a local server", async () => {
  const server = http.createServer((request, response) => response.end(greeting("shop"))).listen(0);
  await once(server, "listening");
  const response = await fetch(`http://localhost:${server.address().port}/`);
  assert.equal(await response.text(), "hello shop");
  server.close();
  server.closeAllConnections();
});
