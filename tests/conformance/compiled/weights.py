"""Weights are shared, and never stale."""

# mypy: disable-error-code="untyped-decorator"
import gc
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

import opd

from .rig import check, compiled, hearing, is_shared, mlp, requests, same


@check
@torch.no_grad()
def every_kind_of_write_is_seen(c: opd.Client) -> None:
    net, x = mlp(), torch.randn(2, 8)
    model, weight = compiled(net), net[0].weight
    model(x)
    writes: list[Callable[[], object]] = [
        lambda: weight.data.mul_(2),
        lambda: weight.detach().numpy().fill(0.1),
        lambda: setattr(weight, "data", torch.randn(8, 8)),
        lambda: net.load_state_dict(mlp().state_dict()),
        lambda: net.load_state_dict(mlp().state_dict(), assign=True),
        lambda: net.to(torch.bfloat16).to(torch.float32),
        lambda: setattr(net[2], "bias", nn.Parameter(torch.ones(3))),
    ]
    for write in writes:
        write()
        same(model(x), net(x))
        with requests() as methods:
            model(x)
        assert methods == ["call"] and all(map(is_shared, net.parameters()))


@check
@torch.no_grad()
def tied_weights_and_views_follow(c: opd.Client) -> None:
    net, x = mlp(), torch.randn(2, 8)
    net[2].weight = nn.Parameter(net[0].weight[2:5])
    state, row = net.state_dict(), net[0].weight[3]
    model = compiled(net)
    for _ in range(3):
        same(model(x), net(x))
        row += 1
        state["0.bias"] -= 1
    assert all(map(is_shared, net.parameters()))
    assert row.data_ptr() == net[2].weight[1].data_ptr()


@check
@torch.no_grad()
def memory_that_others_reach_stays_theirs(c: opd.Client) -> None:
    net, x = mlp(), torch.randn(2, 8)
    own = np.ones(3, "float32")
    net[2].bias.data = torch.from_numpy(own)
    arrays: list[Any] = [own, net[0].weight.detach().numpy(), np.from_dlpack(net[0].bias.detach())]
    net[2].weight.share_memory_()
    model = compiled(net)
    with hearing() as heard:
        for _ in range(3):
            same(model(x), net(x))
            for i in range(len(arrays)):
                arrays[i] += 0.25
    assert len(heard) == 1 and "copied on every call" in heard[0], heard
    same(net[0].weight.data, torch.tensor(arrays[1]))
    assert not any(map(is_shared, net.parameters()))
    arrays.clear()
    model(x)
    assert is_shared(net[0].weight) and is_shared(net[0].bias)


@check
@torch.no_grad()
def weights_from_a_mapped_file_are_shared(c: opd.Client) -> None:
    net, x = mlp(), torch.randn(2, 8)
    with tempfile.NamedTemporaryFile() as file:
        torch.save(net.state_dict(), file.name)
        net.load_state_dict(torch.load(file.name, mmap=True), assign=True)
    same(compiled(net)(x), net(x))
    assert all(map(is_shared, net.parameters()))


@check
def memory_comes_back(c: opd.Client) -> None:
    def settles_below(limit: int) -> bool:
        gc.collect()
        end = time.monotonic() + 20
        while c.stats()["segment_bytes"] >= limit and time.monotonic() < end:
            time.sleep(0.02)
        return bool(c.stats()["segment_bytes"] < limit)

    for _ in range(2):
        net = mlp(2048)
        compiled(net)(torch.randn(2, 2048)).sum().backward()
        assert c.stats()["segment_bytes"] > 16 << 20
        del net
        assert settles_below(8 << 20), c.stats()
