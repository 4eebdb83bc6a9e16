"""Calls operators and hosts a kernel, on the daemon that `opd` runs."""

import numpy as np

import opd

c = opd.connect()
x = c.tensor(np.ones((2, 3), "float32"))
y = (c.ops.aten.softmax(x @ x.T, -1) + 1).numpy()
print(y)

c.define("demo::twice(Tensor x) -> Tensor")


@c.kernel("demo::twice", "CPU")
def twice(x: opd.Tensor) -> object:
    return np.asarray(x) * 2


print(c.ops.demo.twice(x))
