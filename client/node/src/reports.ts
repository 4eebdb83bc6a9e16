// What the daemon says of itself.

export interface Info {
  version: string;
  protocol: number;
  cpu_capability: string;
  threads: number;
  limits: Record<string, number>;
}

/** How often an operator has taken vmap's slow loop (at "BatchRule") or a backend's CPU fallback. */
export interface FallbackCount {
  op: string;
  key: string;
  calls: number;
}

export interface Stats {
  connections: number;
  handles: number;
  tensor_bytes: number;
  registrations: number;
  frames: number;
  segments: number;
  segment_bytes: number;
  keys: number;
  modes: number;
  levels: number;
  /** The busiest first. */
  fallbacks: FallbackCount[];
}

export type Table = Record<
  string,
  { kind: "kernel" | "fallthrough" | "none"; registration: number | null }
>;

/** Who made a registration or a call. The rest of the fields describe a client. */
export interface Owner {
  kind: "built in" | "library" | "client";
  client: number;
  pid: number;
  /** A process picks its own name, so escape it before you show it. */
  process: string;
}

export interface Layer {
  kind: "key" | "backend" | "mode";
  name: string;
  key: string;
  everyone: boolean;
  owner: Owner;
}

/** A key that a call would skip, or a kernel that it would run. */
export interface Step {
  key: string;
  kind:
    | "excluded"
    | "fallthrough"
    | "kernel"
    | "backend_select"
    | "modes"
    | "vmap"
    | "cpu"
    | "loop"
    | "none";
  registration: number | null;
  registered_at: string | null;
  fallback: boolean;
  mode: string | null;
  owner: Owner | null;
}

export interface Explanation {
  op: string;
  schema: string;
  from_arguments: string[];
  included: string[];
  masked: Step[];
  keys: string[];
  /** In order, if each passed the call on with the same arguments. */
  kernels: Step[];
}

/** @internal A count past 32 bits is decoded as a bigint. This makes each a number. */
export function counts<T>(report: T): T {
  if (typeof report === "bigint") return Number(report) as T;
  if (typeof report !== "object" || report === null) return report;
  if (Array.isArray(report)) return report.map(counts) as T;
  return Object.fromEntries(
    Object.entries(report).map(([name, item]) => [name, counts(item)]),
  ) as T;
}
