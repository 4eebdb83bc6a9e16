// Calls an operator and serves one. Start the daemon first, with: opd &
import { connect } from "opd";

const c = await connect();

// prettier-ignore
const weight = await c.tensor([[1, 0, 0], [0, 1, 1]]);
const y = await c.ops.aten.linear([1, 2, 3], weight);
console.log("linear:", await y.toArray());

await c.define("demo::twice(Tensor x) -> Tensor");
await c.kernel("demo::twice", "CPU", (x) => ({ shape: x.shape, data: x.data.map((v) => 2 * v) }));
console.log("twice:", await (await c.ops.demo.twice(y)).toArray());

await c.close();
