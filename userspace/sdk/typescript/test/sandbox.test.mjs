// Run by tests/integration/test_sdk_requests.py, which starts the controller that CONTROLLER describes.

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { Readable } from "node:stream";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox, tool } from "@cordon/sdk";
import { z } from "zod";

const { url, token, ca, log, socket, policy } = JSON.parse(process.env.CONTROLLER);
const https = { url, token, tls: { ca: readFileSync(ca) } };
const local = new Sandbox({ socket });
const remote = new Sandbox(https);
const profile = "reader";
const ENDLESS = "import time; print('begun', flush=True); time.sleep(600)";
const ATTEMPT = `
def attempt(name, **arguments):
    try:
        print(call_tool(name, **arguments))
    except (ToolError, PermissionError) as error:
        print(error)
`;

async function endOf(toolCallId) {
  for (;;) {
    const records = readFileSync(log, "utf8").split("\n").slice(0, -1).map(JSON.parse);
    const end = records.find((each) => each.type === "action_end" && each.tool_call_id === toolCallId);
    if (end) return end;
    await sleep(20);
  }
}

function signalled() {
  let resolve;
  const promise = new Promise((settle) => {
    resolve = settle;
  });
  return { promise, resolve };
}

test("tools are described, checked and called", async () => {
  const storage = new AsyncLocalStorage();
  const day = z
    .string()
    .refine((text) => text.includes("-"), "needs a dash")
    .transform((text) => new Date(text));
  const values = { set: new Set([1]), map: new Map([["a", 1]]), nan: Number.NaN, big: 1n, none: undefined };
  const tools = [
    tool({
      name: "year",
      description: "Of a day",
      inputSchema: z.object({ day }),
      outputSchema: z.int(),
      execute: (args) => args.day.getUTCFullYear(),
    }),
    tool({ name: "echo", inputSchema: { type: "object" }, execute: async (args) => args }),
    tool({ name: "value", inputSchema: z.object({ key: z.string() }), execute: ({ key }) => values[key] }),
    tool({ name: "context", execute: () => storage.getStore() }),
    tool({ name: "pay", execute: () => "paid" }),
  ];
  const attempts = [
    ["'year', day='2027-03-01'", /^2027$/],
    ["'year', day=1", /day.*string/],
    ["'year', day='soon'", /day: needs a dash/],
    [
      "'echo', id=2**53 - 1, text='\\\\\"' + '9' * 20, x=0.1234567890123456789",
      /9007199254740991.*9{20}.*0\.12345/,
    ],
    ["'echo', id=2**53 + 1", /cannot hold the integer 9007199254740993/],
    ["'value', key='set'", /^\[1\]$/],
    ["'value', key='map'", /^\{'a': 1\}$/],
    ["'value', key='nan'", /NaN has no JSON form/],
    ["'value', key='big'", /BigInt/],
    ["'value', key='none'", /^None$/],
    ["'context'", /^mine$/],
    ["'pay'", /^paid$/],
    ["'pay'", /approv/],
  ];
  const answers = [true, "yes"];
  const code = ATTEMPT + attempts.map(([call]) => `attempt(${call})`).join("\n");
  const result = await storage.run("mine", () =>
    local.run(code, { tools, profile, approve: () => answers.shift() }),
  );
  const lines = result.stdout.split("\n");
  for (const [index, [, expected]] of attempts.entries()) assert.match(lines[index], expected);
  assert.match((await local.describeTool({ tools })).description, /year\(day: string\) -> integer.*Of a day/);
  assert.throws(
    () => tool({ name: "a", inputSchema: z.object({ a: z.date() }) }),
    /cannot describe the tool a/,
  );
  await assert.rejects(local.run("", { tools: [tools[0], tools[0]] }), /two tools/);
});

for (const [way, sandbox] of Object.entries({ socket: local, https: remote })) {
  test(`a result, over ${way}`, async () => {
    const code = "open('a.txt', 'w').write(input()); open('/etc/shells')";
    const result = await sandbox.run(code, { stdin: Buffer.from("hi"), narrate: true, toolCallId: "call_1" });
    assert.deepEqual([result.ok, result.exitCode, result.toolCallId], [false, 1, "call_1"]);
    assert.deepEqual(result.files, [
      { path: "/output/a.txt", size: 2, mediaType: "text/plain", content: Buffer.from("hi") },
    ]);
    assert.deepEqual([result.violations[0].target, result.violations[0].line], ["/etc/shells", 1]);
    assert.match(result.narration, /refused by the policy/);
    assert.match((await sandbox.run("while True: pass", { timeoutSeconds: 0.05 })).reason, /timeout/);
    assert.equal((await sandbox.exec(["echo", "a\u2028b"], { profile })).stdout, "a\u2028b\n");
    assert.equal((await sandbox.describeTool()).name, "execute_code");
    await assert.rejects(sandbox.run("", { language: "cobol" }), { name: "CordonError", code: -32602 });
    await assert.rejects(sandbox.run("", { conversation_id: "c" }), /unknown option conversation_id/);
  });

  test(`streaming and cancelling, over ${way}`, async () => {
    const code = "import os\nfor byte in 'é😀'.encode() + b'\\xff\\xc3': os.write(1, bytes([byte]))";
    let heard = "";
    const streamed = await sandbox.run(code, { onStdout: (text) => (heard += text) });
    const plain = await sandbox.run(code);
    assert.deepEqual(
      [heard, streamed.stdout, streamed.raw.stdout_base64],
      [plain.stdout, plain.stdout, plain.raw.stdout_base64],
    );

    const stop = new AbortController();
    const aborted = { signal: stop.signal, onStdout: () => stop.abort(new RangeError()) };
    const failed = { onStdout: () => new Array(-1) };
    for (const [name, options] of Object.entries({ aborted, failed })) {
      await assert.rejects(sandbox.run(ENDLESS, { ...options, toolCallId: way + name }), RangeError);
      assert.equal((await endOf(way + name)).status, "cancelled");
    }
    await assert.rejects(sandbox.run("pass", { signal: stop.signal }), RangeError);
  });

  test(`a session and its files, over ${way}`, async () => {
    const session = sandbox.session({ env: { A: "7" } });
    const content = randomBytes(5 << 20);
    await session.put("/tmp/a b?#%/é", Readable.from([content.subarray(0, 9), content.subarray(9)]));
    assert.ok(content.equals(await session.get("/tmp/a b?#%/é")));
    await session.put("/tmp/empty", "");
    assert.equal((await session.get("/tmp/empty")).length, 0);
    await assert.rejects(session.get("/tmp/missing"), /No such file/);
    await session.run("import os; x = 6");
    assert.equal((await session.run("x * int(os.environ['A'])")).text, "42");
    await session.close();
    await assert.rejects(session.run("x"), /closed/);
    const again = sandbox.session({ name: session.name });
    assert.equal((await again.run("pass")).session.new, true);
    await again.close();
  });

  test(`labels outlast the controller's memory of them, over ${way}`, async () => {
    const options = { conversationId: way, profile };
    const read = await sandbox.run("open('/etc/debian_version')", { ...options, toolCallId: "call_2" });
    rmSync(join(`${log}.d`, "conversations"), { recursive: true });
    assert.deepEqual((await sandbox.run("pass", options)).labelSources, read.labelSources);
    assert.deepEqual((await sandbox.run("pass", { profile, conversationId: "another" })).labels, []);
    assert.equal(
      (await sandbox.run("pass", { labels: read.labelSources })).labelSources[0].toolCallId,
      "call_2",
    );
  });

  test(`output that was read before a cancel brings its labels, over ${way}`, async () => {
    const [options, stop] = [{ conversationId: `${way} cancelled`, profile }, new AbortController()];
    const toolCallId = `${way} labelled`;
    const aborted = { ...options, toolCallId, signal: stop.signal, onStdout: () => stop.abort() };
    await assert.rejects(sandbox.run(`open('/etc/debian_version')\n${ENDLESS}`, aborted));
    await endOf(toolCallId);
    rmSync(join(`${log}.d`, "conversations"), { recursive: true });
    assert.deepEqual((await sandbox.run("pass", options)).labels, ["private"]);
  });
}

test("a tool hears that its action was cancelled", async () => {
  const [stop, heard] = [new AbortController(), signalled()];
  const execute = (_, { signal }) => {
    signal.addEventListener("abort", heard.resolve);
    stop.abort();
    return heard.promise;
  };
  const running = local.run("call_tool('hang')", {
    tools: [tool({ name: "hang", execute })],
    signal: stop.signal,
  });
  await assert.rejects(running, { name: "AbortError" });
  await heard.promise;
});

test("a session's background work calls the tools of its own action", async () => {
  const [session, called] = [local.session(), signalled()];
  const code =
    "import threading; go = threading.Event()\nthreading.Thread(target=lambda: go.wait() and call_tool('late')).start()";
  await session.run(code, { tools: [tool({ name: "late", execute: () => called.resolve() })] });
  await session.run("go.set(); import time; time.sleep(0.1)");
  await called.promise;
  await session.close();
});

test("set-up errors name their cause", async () => {
  const failures = [
    [{ binary: "/no/such/cordon" }, /cannot start/],
    [{ policy: "/no/such/policy.toml" }, /policy\.toml/],
    [{ socket: "/no/such/socket" }, /cannot reach/],
    [{ ...https, token: "x".repeat(16) }, /bearer token/],
    [{ url, token }, /certificate/],
    [{ ...https, approve: () => true }, /socket API/],
  ];
  for (const [options, message] of failures)
    await assert.rejects(new Sandbox(options).run("pass"), { name: "CordonError", message });
  for (const options of [{ url: "http://localhost" }, { socket, policy }, { token }, { polcy: policy }])
    assert.throws(() => new Sandbox(options), TypeError);
});

test("a private controller ends with its sandbox, or with the process", async () => {
  const folder = mkdtempSync("/tmp/sdk-test-");
  const program = `import { run, Sandbox } from "@cordon/sdk";
    const sandbox = new Sandbox({ policy: ${JSON.stringify(policy)} });
    console.log((await sandbox.exec(["echo", "1"])).stdout);
    await sandbox.close();
    await sandbox.run("pass").catch((error) => console.log(error.message));
    console.log((await run("print(2)")).stdout);`;
  const done = spawnSync(process.execPath, ["--input-type=module", "-e", program], {
    cwd: dirname(new URL(import.meta.url).pathname),
    env: { ...process.env, TMPDIR: folder },
    encoding: "utf8",
  });
  assert.deepEqual([done.stderr, done.stdout], ["", "1\n\nthe sandbox is closed\n2\n\n"]);
  assert.deepEqual(readdirSync(folder), []);
  rmSync(folder, { recursive: true });
});
