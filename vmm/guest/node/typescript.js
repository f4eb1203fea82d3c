// Turns TypeScript into JavaScript with what the host has. Types are removed, and not checked.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");

/**
 * @typedef {object} Translation
 * @property {string} [code]
 * @property {(line: number, column: number) => [number, number]} [map] to the source; absent if nothing moved
 * @property {string} [problem]
 * @property {[number, number]} [at] the problem's line and column
 */

const INSTALL =
  "install the `typescript` package (`apt install node-typescript`, or `npm install -g typescript@5`)";

/** Node's own, from 22.13. It is quick and moves nothing, but takes no enum or the like. */
function strip(source, file) {
  const { emitWarning } = process;
  process.emitWarning = () => {}; // that this is experimental
  try {
    return Module.stripTypeScriptTypes(source);
  } catch (error) {
    error.stack = error.stack.replace(/^(?=:\d)/, () => file).replace(/\n +at .*/g, "");
    throw error;
  } finally {
    process.emitWarning = emitWarning;
  }
}

/** The project's own comes first. `require` would also search the folders above it, which may be a violation. */
function findCompiler() {
  const folders = [
    path.resolve("node_modules"),
    path.resolve(process.execPath, "../../lib/node_modules"),
    "/usr/local/lib/node_modules",
    "/usr/lib/node_modules",
    "/usr/share/nodejs",
  ];
  for (const folder of folders) {
    const library = path.join(folder, "typescript/lib/typescript.js");
    const compiler = fs.existsSync(library) ? require(library) : undefined;
    if (compiler?.transpileModule) return compiler;
  }
  return undefined;
}

/** @returns {Translation} */
function transpile(ts, source) {
  const { outputText, sourceMapText, diagnostics } = ts.transpileModule(source, {
    fileName: "action.ts",
    reportDiagnostics: true,
    compilerOptions: { target: ts.ScriptTarget.ES2022, module: ts.ModuleKind.ESNext, sourceMap: true },
  });
  const fault = diagnostics.find((each) => each.file);
  if (fault) {
    const { line, character } = fault.file.getLineAndCharacterOfPosition(fault.start);
    const message = ts.flattenDiagnosticMessageText(fault.messageText, "\n");
    return { problem: `SyntaxError: ${message} (TypeScript ${ts.version})`, at: [line + 1, character + 1] };
  }
  const sourceMap = new Module.SourceMap(JSON.parse(sourceMapText));
  return {
    code: outputText.replace(/\/\/# sourceMappingURL=.*$/, ""),
    map(line, column) {
      const { originalLine = line - 1, originalColumn = column - 1 } = sourceMap.findEntry(line - 1, column - 1);
      return [originalLine + 1, originalColumn + 1];
    },
  };
}

/** @returns {Translation} */
exports.translate = (source, file) => {
  let refusal;
  try {
    if (Module.stripTypeScriptTypes) return { code: strip(source, file) };
  } catch (error) {
    refusal = error;
  }
  const compiler = findCompiler();
  if (compiler) return transpile(compiler, source);
  if (!refusal)
    return { problem: `Node ${process.version} cannot run TypeScript alone: use Node 22.13 or later, or ${INSTALL}.` };
  const needsCompiler = refusal.code === "ERR_UNSUPPORTED_TYPESCRIPT_SYNTAX";
  return { problem: refusal.stack + (needsCompiler ? `\nDo without it, or ${INSTALL}.` : "") };
};
