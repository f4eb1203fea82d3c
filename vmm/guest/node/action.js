// Runs a JavaScript or TypeScript action: node action.js LANGUAGE FILENAME [ARGUMENT...]
// Models write both CommonJS and ES modules, so the code may be either, and may await at its top level.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const vm = require("node:vm");
const broker = require("./tools.js");

const NEEDS_MODULE = /outside a module|^Unexpected token 'export'/;
const EXIT_UNSETTLED = 13; // as Node's own

const [language, filename] = process.argv.splice(2, 2);
const source = process.env.__cordon_script.replace(/^\uFEFF/, "").replace(/^#!/, "//");
delete process.env.__cordon_script;

// A relative name starts from the caller's folder, which the action may not have.
const named = filename || (language === "typescript" ? "__action__.ts" : "__action__.js");
const file = path.resolve(fs.existsSync(path.dirname(named)) ? named : path.basename(named));
const url = pathToFileURL(file).href;
process.argv[1] = file;

const quoted = (text) => text.replace(/[^\w/]/g, "\\$&");
const PLACE = new RegExp(`(?:${quoted(url)}|${quoted(file)}):(\\d+):(\\d+)`, "g");
const FRAME = new RegExp(`^ +at .*?${PLACE.source}`, "m");

/** @param {string} text */
const withoutOwnFrames = (text) =>
  text.replace(/\n +at (?:.* \(|async )?(?:node:|\/run\/cordon\/node\/)[^\n]*?(?=(?: \{)?$)/gm, "");

/** @returns {string} the line of the action's code, with a mark under the column */
function excerpt(line, column) {
  const text = source.split(/\r\n|[\n\r\u2028\u2029]/)[line - 1] ?? "";
  const from = Math.max(column - 120, 0);
  const indent = text.slice(from, column - 1).replace(/[^\t]/g, " ");
  return `${file}:${line}\n${text.slice(from, column + 120)}\n${indent}^\n\n`;
}

/** @param {string} message */
function quit(message) {
  process.stderr.write(message.trimEnd() + "\n");
  process.exit(1);
}

// Node would show the line that threw, which is often one of its own.
function report(error) {
  const frame = FRAME.exec(error?.stack);
  const text = withoutOwnFrames(require("node:util").inspect(error));
  quit((frame ? excerpt(+frame[1], +frame[2]) : "") + (error instanceof Error ? text : `Uncaught ${text}`));
}

/** @type {(line: number, column: number) => [number, number]} from the code that runs to the source */
let original = (line, column) => [line, column];

function mapStacks() {
  const mapped = (_, line, column) => [file, ...original(+line, +column)].join(":");
  Error.prepareStackTrace = (error, frames) =>
    [Error.prototype.toString.call(error), ...frames.map((frame) => String(frame).replace(PLACE, mapped))].join(
      "\n    at ",
    );
}

/** @returns {string} */
function javascript() {
  if (language !== "typescript") return source;
  const { code, map, problem, at } = require("./typescript.js").translate(source, file);
  if (problem) quit((at ? excerpt(...at) : "") + problem);
  if (!map) return code;
  original = map;
  mapStacks();
  return code;
}

/** @returns {Function | undefined} nothing if only an ES module can hold the code */
function compileScript(code) {
  const host = new Module(file);
  host._compile("exports.load = (name, options) => import(name, options)", file);
  const start = "(exports, require, module, __filename, __dirname) => async function () {\n";
  try {
    return new vm.Script(`${start}${code}\n}`, {
      filename: file,
      lineOffset: -1,
      importModuleDynamically: (name, _, attributes) =>
        host.exports.load(name, attributes?.type && { with: attributes, assert: attributes }),
    }).runInThisContext();
  } catch (error) {
    if (NEEDS_MODULE.test(error.message)) return undefined;
    const [, line, indent = ""] = /^.*:(\d+)\n(?:.*\n([ \t]*)\^)?/.exec(error.stack) ?? [];
    // The parser blames the wrapper's last line for a bracket too few or too many.
    if (line > code.split("\n").length) quit(`${file}\nSyntaxError: the code ends with a bracket unmatched`);
    return quit((line ? excerpt(...original(+line, indent.length + 1)) : "") + error);
  }
}

async function run() {
  const code = javascript();
  const require = Module.createRequire(file);
  const script = compileScript(code);
  if (script) {
    const main = (require.main = { id: ".", filename: file, exports: {}, require });
    const value = await script(main.exports, require, main, file, path.dirname(file)).call(main.exports);
    if (value !== undefined) console.log(value);
    return;
  }
  globalThis.require = require;
  module.require("./hooks.js").provide(url, code);
  await import(url);
}

// Node queues what a full pipe will not take, and drops it at process.exit or an uncaught error.
for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);

Object.assign(globalThis, broker);
broker.findLinesWith((stack) => +(FRAME.exec(stack)?.[1] ?? 0));

// Only Node knows where a module's syntax is wrong, and says so if nothing catches the error.
const isModuleSyntax = (error) => error instanceof SyntaxError && !FRAME.test(error.stack);
process.on("uncaughtExceptionMonitor", (error) => {
  if (process.listenerCount("uncaughtException") > 0 || process.hasUncaughtExceptionCaptureCallback()) return;
  if (!isModuleSyntax(error)) report(error);
});

let isSettled = false;
let ranDry = false;
process.on("beforeExit", () => (ranDry = true));
process.on("exit", (code) => {
  if (isSettled || !ranDry || code !== 0) return;
  process.stderr.write("The code awaits a promise that nothing can settle.\n");
  process.exitCode = EXIT_UNSETTLED;
});
run()
  .finally(() => (isSettled = true))
  .catch((error) => {
    if (isModuleSyntax(error)) throw error;
    if (!process.emit("uncaughtException", error, "uncaughtException")) report(error);
  });
