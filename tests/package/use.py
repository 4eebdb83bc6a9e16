"""What a user of the platform wheel does, with no opd on PATH."""

import importlib.metadata
import shutil

import numpy as np

import opd

assert not shutil.which("opd")
with opd.start() as c:
    assert c.info()["version"] == importlib.metadata.version("opd")
    x = c.tensor(np.array([1, 2, 3], "float32"))
    assert np.asarray(x + x).tolist() == [2, 4, 6]
    c.publish("linear", "/mnt/linear.safetensors")
    assert np.asarray(c.ops.program.linear(x)).tolist() == [1, 5]
assert importlib.metadata.entry_points(group="torch_dynamo_backends", name="opd")
