"""A mode that counts the floating-point operations in products, convolutions and attention."""

import collections
import math
import threading
from typing import Any

import opd


class FlopCounter(opd.Mode):
    """Any operator with no handler here goes its way without leaving the daemon."""

    def __init__(self, client: opd.Client) -> None:
        super().__init__(client)
        self.flops: collections.Counter[str] = collections.Counter()
        self.lock = threading.Lock()

    def count(self, frame: opd.Frame, multiply_adds: int) -> None:
        with self.lock:
            self.flops[frame.op] += 2 * multiply_adds

    @opd.handles("mm", "bmm", "matmul", "linear", "addmm", "baddbmm")
    def product(self, frame: opd.Frame) -> Any:
        result = frame.redispatch()
        left = frame.args[1 if "add" in frame.op else 0]
        self.count(frame, result.numel() * left.shape[-1])
        return result

    @opd.handles("convolution")
    def convolution(self, frame: opd.Frame) -> Any:
        result = frame.redispatch()
        image, weight, _, _, _, _, transposed, *_ = frame.args
        self.count(frame, (image if transposed else result).numel() * math.prod(weight.shape[1:]))
        return result

    @opd.handles("scaled_dot_product_attention")
    def attention(self, frame: opd.Frame) -> Any:
        result = frame.redispatch()
        query, key, value, *_ = frame.args
        scores = math.prod(result.shape[:-1]) * key.shape[-2]
        self.count(frame, scores * (query.shape[-1] + value.shape[-1]))
        return result


def main() -> None:
    with opd.connect() as c:
        aten = c.ops.aten
        images, filters = aten.randn([8, 3, 32, 32]), aten.randn([64, 3, 4, 4])
        weight = aten.randn([10, 64])
        with FlopCounter(c) as counter:
            patches = aten.conv2d(images, filters, stride=4).reshape(8, 1, 64, 64).mT
            mixed = aten.scaled_dot_product_attention(patches, patches, patches)
            aten.linear(mixed.mean([1, 2]), weight)
        for op, flops in [*counter.flops.most_common(), ("total", counter.flops.total())]:
            print(f"{flops:>12,}  {op}")


if __name__ == "__main__":
    main()
