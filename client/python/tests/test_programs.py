"""Loading, publishing and calling programs."""

import json
import struct
import tracemalloc

import numpy as np
import pytest

import opd

SCALE = """program(Tensor x, *, int times=1) -> Tensor
  %w = weight "w"
  %y = call aten::mul.Tensor(%x, %w)
  %z = call aten::mul.Scalar(%y, %times)
  return %z
"""


def safetensors(**arrays):
    header, end = {}, 0
    for name, array in arrays.items():
        dtype = {"float32": "F32", "uint8": "U8"}[array.dtype.name]
        start, end = end, end + array.nbytes
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + b"".join(map(np.ndarray.tobytes, arrays.values()))


def assembled(c):
    return c._session.run(c._session.ask("assemble", text=SCALE))


def model(c, w):
    return safetensors(w=w, **{"opd.program": np.frombuffer(assembled(c), np.uint8)})


def test_a_loaded_program_is_called_until_it_is_removed(c, await_no_handles):
    with c.load(SCALE, tensors={"w": np.array([2, 3])}, name="scale") as scale:
        assert scale(np.array([1, 10]), times=2).tolist() == [4, 60]
        assert [(one["name"], one["published"]) for one in c.programs()] == [("scale", False)]
        assert "aten::mul.Scalar" in scale.text() and "int times=1" in scale.schema
    assert c.programs() == []
    with pytest.raises(opd.NotFound):
        scale([1, 10])
    await_no_handles()


def test_a_tensor_is_shared_and_an_array_is_copied(c):
    array, tensor = c.shared_array(1), c.tensor([0.0])
    programs = [c.load(SCALE, tensors={"w": w}) for w in (array, tensor)]
    array += 5
    tensor += 5
    assert [program([2.0]).item() for program in programs] == [0, 10]


def test_every_form_of_source_loads(c, folder):
    w = np.array([3], "float32")
    (folder / "w").write_bytes(safetensors(w=w))
    (folder / "model").write_bytes(model(c, w))
    for source, weights in [
        (SCALE, folder / "w"),
        (assembled(c), safetensors(w=w)),
        (model(c, w), None),
        (folder / "model", None),
        (str(folder / "model"), None),
    ]:
        assert c.load(source, weights=weights)([2.0]).item() == 6


def test_a_published_program_outlasts_its_client_and_can_be_replaced(c):
    with opd.connect() as publisher:
        publisher.publish("scale", SCALE, tensors={"w": np.array([2])})
    scale = c.program("scale")
    assert scale([4]).item() == 8
    with pytest.raises(opd.AlreadyExists):
        c.publish("scale", SCALE, tensors={"w": np.array([3])})
    c.publish("scale", SCALE, tensors={"w": np.array([3])}, replace=True)
    assert scale([4]).item() == 12
    with pytest.raises(opd.FailedPrecondition, match="unpublish"):
        scale.remove()
    c.unpublish("scale")
    with pytest.raises(opd.NotFound):
        c.program("scale")


@pytest.mark.flags("--max-message", "1M")
def test_a_large_file_goes_in_ranges_with_no_copy(c, folder, await_no_handles):
    w = np.arange(4 << 20, dtype="float32")
    (folder / "model").write_bytes(model(c, w))
    tracemalloc.start()
    scale = c.publish("scale", folder / "model")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < w.nbytes / 8
    assert np.array_equal(scale([1.0]).numpy(), w)
    await_no_handles()


@pytest.mark.parametrize("size", [0, 20])
def test_a_corrupt_file_is_refused_by_name(c, folder, size):
    (folder / "cut").write_bytes(model(c, np.ones(1, "float32"))[:size])
    with pytest.raises(opd.Error, match=f"^{folder}/cut: "):
        c.load(folder / "cut")


def test_a_program_serves_as_a_kernel(c):
    twice = "program(Tensor self) -> Tensor\n%y = super()\n%z = call aten::add.Tensor(%y, %y)\n"
    with c.create_key("twice"), c.load(twice + "return %z") as program:
        with c.kernel("aten::neg", "twice", program), c.include("twice"):
            assert c.call("neg", [3]).item() == -6
        assert c.call("neg", [3]).item() == -3
