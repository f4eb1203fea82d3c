/** A controller knows only the labels that it saw given, so the client takes them from one to the next. */

import type { RunOptions } from "./options.js";
import { type Json, type Label, readLabels } from "./results.js";

/** As long as a controller keeps those of a conversation. */
const KEPT_MS = 90 * 24 * 3600 * 1000;

function holders({ conversationId, session }: RunOptions): string[] {
  return [
    ...(conversationId ? [`conversation ${conversationId}`] : []),
    ...(session ? [`session ${session}`] : []),
  ];
}

function asParam(label: string | Label): string | Json {
  if (typeof label === "string") return label;
  const { name, kind, target, toolCallId, actionId } = label;
  return { name, kind, target, tool_call_id: toolCallId, action_id: actionId };
}

export class CarriedLabels {
  /** Only holders that have a label, with the longest unused first. */
  readonly #held = new Map<string, { labels: Map<string, Label>; used: number }>();

  /** The parameter `labels` of a request: what its conversation and session hold, and what it adds. */
  param(options: RunOptions): (string | Json)[] | undefined {
    const held = holders(options).flatMap((holder) => [...(this.#held.get(holder)?.labels.values() ?? [])]);
    const byName = new Map<string, string | Label>();
    for (const label of [...held, ...(options.labels ?? [])]) {
      const name = typeof label === "string" ? label : label.name;
      if (!byName.has(name)) byName.set(name, label);
    }
    return byName.size ? [...byName.values()].map(asParam) : undefined;
  }

  note(options: RunOptions, result: Json): void {
    if (!result.label_sources) return;
    const now = Date.now();
    for (const holder of holders(options)) {
      const labels = this.#held.get(holder)?.labels ?? new Map<string, Label>();
      for (const label of readLabels(result)) if (!labels.has(label.name)) labels.set(label.name, label);
      this.#held.delete(holder);
      this.#held.set(holder, { labels, used: now });
    }
    for (const [holder, { used }] of this.#held) {
      if (now - used < KEPT_MS) break;
      this.#held.delete(holder);
    }
  }

  endSession(session: string): void {
    for (const holder of holders({ session })) this.#held.delete(holder);
  }
}
