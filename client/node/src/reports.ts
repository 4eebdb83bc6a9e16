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

/** @internal A count past 32 bits is decoded as a bigint. This makes each a number. */
export function counts<T>(report: T): T {
  if (typeof report === "bigint") return Number(report) as T;
  if (typeof report !== "object" || report === null) return report;
  if (Array.isArray(report)) return report.map(counts) as T;
  return Object.fromEntries(
    Object.entries(report).map(([name, item]) => [name, counts(item)]),
  ) as T;
}
