/** The controller's requests for a tool call or an approval. */

import { inspect } from "node:util";
import type { Json } from "./results.js";
import { encodeMessage, type Request } from "./transport.js";

const TOOL_FAILED = 1;
const MAX_ERROR_CHARACTERS = 1 << 16;

export interface Callback {
  id: number;
  method: string;
  params: { name: string; arguments: Json; action_id: string; line: number; rule: string; reason: string };
}

/** JSON.parse rounds such an integer, and the tool would act on another id than the one that was checked. */
function refuseLongIntegers(line: string): void {
  if (!/\d{16}/.test(line)) return;
  const outsideStrings = line.replace(/\\./g, "").replace(/"[^"]*"/g, "");
  for (const [number] of outsideStrings.matchAll(/[-\d][-+.\deE]*/g)) {
    if (/^-?\d+$/.test(number) && !Number.isSafeInteger(Number(number)))
      throw new RangeError(`JavaScript cannot hold the integer ${number.slice(0, 64)}; pass it as a string`);
  }
}

async function work({ method, params }: Callback, request: Request | undefined, signal: AbortSignal) {
  const { name, action_id: actionId, rule, reason } = params;
  const context = { signal, actionId };
  if (method === "approve") {
    const asked = {
      tool: name,
      arguments: params.arguments,
      rule,
      line: params.line || undefined,
      actionId,
      reason,
    };
    return (await request?.approve?.(asked, context)) === true;
  }
  const tool = request?.tools?.get(name);
  if (method !== "call_tool" || !tool) throw new Error(`the client cannot answer ${method} for ${name}`);
  return (await tool.invoke(params.arguments, context)) ?? null;
}

/** The line that answers `callback`, which was read from `line`. It never rejects. */
export async function answer(
  callback: Callback,
  line: string,
  request: Request | undefined,
  signal: AbortSignal,
): Promise<string> {
  try {
    refuseLongIntegers(line);
    const result = await work(callback, request, signal);
    if (typeof result === "function" || typeof result === "symbol")
      throw new TypeError(`a ${typeof result} has no JSON form`);
    return encodeMessage({ id: callback.id, result });
  } catch (error) {
    const text = error instanceof Error ? `${error.name}: ${error.message}` : inspect(error);
    // The round trip replaces half a surrogate pair.
    const message = Buffer.from(text.slice(0, MAX_ERROR_CHARACTERS)).toString();
    return encodeMessage({ id: callback.id, error: { code: TOOL_FAILED, message } });
  }
}
