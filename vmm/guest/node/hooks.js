// Has Node's loader take an action's code for the ES module at a URL where no such file need be.
"use strict";

const Module = require("node:module");

/** @type {{url: string, source: string}} */
let action;

exports.initialize = (data) => void (action = data);

exports.resolve = (name, context, next) =>
  name === action.url ? { url: name, format: "module", shortCircuit: true } : next(name, context);

exports.load = (url, context, next) =>
  url === action.url ? { source: action.source, format: "module", shortCircuit: true } : next(url, context);

exports.provide = (url, source) => {
  action = { url, source };
  if (Module.registerHooks) return Module.registerHooks({ resolve: exports.resolve, load: exports.load });
  if (!Module.register) throw new Error("`import` needs Node 18.19 or later; use require() or upgrade Node");
  // Before Node 22.15, hooks run on a thread of their own, which loads this file again.
  return Module.register(`file://${__filename}`, { data: action });
};
