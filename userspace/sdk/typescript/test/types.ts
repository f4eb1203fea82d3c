/** Checked by the compiler, and never run. */

import { tool } from "@cordon/sdk";
import { z } from "zod";

tool({
  name: "zod",
  inputSchema: z.object({ id: z.number(), day: z.string().transform((text) => new Date(text)) }),
  execute: ({ id, day }) => {
    // @ts-expect-error: a number is no string
    id satisfies string;
    return [id satisfies number, day satisfies Date];
  },
});

tool({
  name: "json",
  inputSchema: {
    type: "object",
    properties: {
      ids: { type: "array", items: { type: "integer" } },
      unit: { enum: ["c", "f"] },
      note: { type: ["string", "null"] },
    },
    required: ["ids"],
  },
  execute: ({ ids, unit, note }) => {
    // @ts-expect-error: it may be left out
    unit satisfies string;
    return [
      ids satisfies number[],
      unit satisfies "c" | "f" | undefined,
      note satisfies string | null | undefined,
    ];
  },
});

tool({ name: "bare", execute: (_, { signal }) => signal.aborted });
