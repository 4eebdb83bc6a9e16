/// <reference lib="esnext.disposable" preserve="true" />
export { Client } from "./client";
export { connect } from "./connect";
export type {
  Arrays,
  DType,
  Device,
  Element,
  Nested,
  TensorData,
  TensorOptions,
  TypedArray,
} from "./elements";
export { Code, OpdError } from "./errors";
export {
  Frame,
  type Handler,
  type KernelResult,
  REDISPATCH,
  type RedispatchOptions,
} from "./frame";
export { type HandlerOptions, type Handlers, Mode } from "./mode";
export type { Argument, CallOptions, Operator, Ops } from "./ops";
export type { ConnectOptions, KeyOptions, Options, RegisterOptions } from "./options";
export { type Loaded, Program, type ProgramSource, type ProgramSummary } from "./program";
export { Registration } from "./registration";
export type { Explanation, FallbackCount, Info, Layer, Owner, Stats, Step, Table } from "./reports";
export { Tensor } from "./tensor";
export { type Float, type Kwargs, type Value, float } from "./values";
export type { Dims, VmapOptions } from "./vmap";
export { Watch, type WatchOptions, type WatchedCall } from "./watch";
