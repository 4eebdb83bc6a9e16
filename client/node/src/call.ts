// Runs an operator, for `call` and `redispatch` alike.
import type { Fields } from "./connection";
import { invalid } from "./errors";
import type { Description } from "./handles";
import { type Explanation, counts } from "./reports";
import { type Written, parseSchema, writtenArguments } from "./schema";
import type { Scope } from "./scope";
import { type Job, type Operation, type Session, discard } from "./session";
import { Tensor } from "./tensor";
import { redescribe } from "./transfer";
import { type Kwargs, Parcel, type Value, receive } from "./values";

export interface Call {
  method: "call" | "redispatch";
  op: string;
  fields: Fields;
  args?: readonly Value[];
  kwargs?: Kwargs;
  /** What the operator writes, if the caller has its schema. */
  written?: readonly Written[];
}

/** Names an overload for the everyday calls that fit two, which the daemon would refuse. */
export function untied(op: string, args: readonly Value[] = [], kwargs: Kwargs = {}): string {
  const name = op.startsWith("aten::") ? op.slice("aten::".length) : op;
  const count = countGiven(args);
  if (name === "arange" && count === 2) return "aten::arange.start_step";
  if (name === "to" && count === 1) return "aten::to.dtype_layout";
  if (name === "var" && count <= 2 && kwargs.unbiased === undefined) return "aten::var.correction";
  return op;
}

function countGiven(args: readonly Value[]): number {
  let count = args.length;
  while (count > 0 && args[count - 1] === undefined) count--;
  return count;
}

function addArguments(parcel: Parcel, { op, fields, args, kwargs }: Omit<Call, "method">): void {
  const place = `${op}: argument`;
  if (args !== undefined)
    fields.args = args.slice(0, countGiven(args)).map((value, i) => parcel.add(value, place, i));
  if (kwargs !== undefined) {
    const given = Object.entries(kwargs).filter(([, value]) => value !== undefined);
    fields.kwargs = Object.fromEntries(
      given.map(([name, value]) => [name, parcel.add(value, place, name)]),
    );
  }
}

/** What any overload that `op` may mean writes. */
async function fetchWritten(operation: Operation, op: string): Promise<Written[]> {
  const full = op.includes("::") ? op : `aten::${op}`;
  const written: Written[] = [];
  // A program has no overloads.
  const names = full.startsWith("program::") ? [full] : operation.request<string[]>("ops", {});
  for (const name of await names) {
    if (![name, `${name}.default`, name.split(".")[0]].includes(full)) continue;
    written.push(...writtenArguments(await operation.request("schema", { op: name }, parseSchema)));
  }
  // Any other operator may go and come back with another schema.
  if (full.startsWith("aten::")) operation.session.written.set(op, written);
  return written;
}

/** A typed array is copied to the daemon, so an operator would write only the copy. */
function checkNoWriteIsLost(op: string, written: readonly Written[], { copied }: Parcel): void {
  const lost = written.find(({ name, position }) => copied.has(name) || copied.has(position));
  if (lost)
    throw invalid(
      `${op}: argument '${lost.name}': the operator writes it, so it must be a Tensor; ` +
        "an array would be left unchanged",
    );
}

/** Sends a call's arguments, but asks only how it would be dispatched. */
export function explainCall(
  session: Session,
  scope: Scope,
  call: Omit<Call, "method">,
): Promise<Explanation> {
  const parcel = new Parcel(session);
  addArguments(parcel, call);
  const job: Job<Explanation> = (operation) =>
    parcel.deliver(operation, () => operation.request("explain", call.fields, counts<Explanation>));
  return session.perform("explain", scope, job, {
    uses: parcel.uses,
    exclusive: parcel.hasUploads,
  });
}

/** Gives undefined for no return, the value of one, and an array for several. */
export function runOperator(session: Session, scope: Scope, call: Call): Promise<unknown> {
  const parcel = new Parcel(session);
  addArguments(parcel, call);
  const written = parcel.copied.size ? (call.written ?? session.written.get(call.op)) : [];
  if (written) checkNoWriteIsLost(call.op, written, parcel);
  const adopt = (description: Description): Tensor =>
    new Tensor(session, session.handles.adopt(description));
  const send: Job<unknown> = (operation) =>
    operation.request(call.method, call.fields, (results: unknown[]) =>
      results.length > 1 ? receive(results, adopt) : receive(results[0], adopt),
    );
  call.fields.keep = true;

  // Only resize_ can resize what is not an `out`, and only a keyword argument can be one of those.
  const outs = call.kwargs ? Object.values(call.kwargs).filter((v) => v instanceof Tensor) : [];
  if (call.op.includes("resize_") && call.args?.[0] instanceof Tensor) outs.push(call.args[0]);
  if (written && !parcel.hasUploads && !outs.length)
    return session.perform(call.op, scope, send, { uses: parcel.uses });

  const job: Job<unknown> = async (operation) => {
    if (!written) checkNoWriteIsLost(call.op, await fetchWritten(operation, call.op), parcel);
    const result = await parcel.deliver(operation, () => send(operation));
    try {
      for (const { handle } of outs)
        if (handle.level === undefined) await redescribe(operation.regardless(), handle);
    } catch (error) {
      discard(result);
      throw error;
    }
    return result;
  };
  return session.perform(call.op, scope, job, { uses: parcel.uses, exclusive: true });
}
