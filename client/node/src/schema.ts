// Reads what a kernel's host needs from a schema, as the daemon prints it.

/** The key whose kernels have a schema of their own, with a batch dimension after each tensor. */
export const BATCH_RULE = "BatchRule";

export interface Slot {
  name: string;
  /** Without its alias annotation, as in `Tensor?[]`. */
  type: string;
  /** The alias annotation, as in `a!`, or nothing. */
  alias: string;
  written: boolean;
  keywordOnly: boolean;
}

export interface Schema {
  args: Slot[];
  returns: Slot[];
}

function parseSlots(list: string): Slot[] {
  const slots: Slot[] = [];
  let keywordOnly = false;
  for (const item of list.split(",").map((text) => text.trim())) {
    if (item === "*") keywordOnly = true;
    if (item === "*" || item === "") continue;
    const alias = /\((.*?)\)/.exec(item)?.[1] ?? "";
    const [type, name = ""] = item.replace(/\(.*?\)/g, "").split(/[ =]/);
    slots.push({ name, type, alias, written: alias.includes("!"), keywordOnly });
  }
  return slots;
}

export function parseSchema(text: string): Schema {
  // Only strings and lists, as defaults, can hold commas and arrows of their own.
  const plain = text.replace(/"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/gs, "").replace(/=\[.*?\]/g, "");
  const arrow = plain.indexOf(") -> ");
  const returns = plain.slice(arrow + ") -> ".length);
  return {
    args: parseSlots(plain.slice(plain.indexOf("(") + 1, arrow)),
    returns: parseSlots(returns.startsWith("(") ? returns.slice(1, -1) : returns),
  };
}

export interface Written {
  name: string;
  /** -1 if it is keyword-only. */
  position: number;
}

export function writtenArguments({ args }: Schema): Written[] {
  return args.flatMap(({ name, written, keywordOnly }, i) =>
    written ? [{ name, position: keywordOnly ? -1 : i }] : [],
  );
}
