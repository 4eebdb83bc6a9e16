"""A daemon that shares no memory with the model."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from unittest import mock

import torch

import opd
from harness import build_folder

from . import graphs
from .rig import check, compiled, is_shared, mlp, requests, same


@contextlib.contextmanager
def over_tcp() -> Iterator[opd.Client]:
    with tempfile.NamedTemporaryFile("w") as token:
        print(secrets.token_hex(), file=token, flush=True)
        with opd.start("--tcp", 0, "--token-file", token.name, daemon=build_folder() / "opd") as c:
            address = "tcp://127.0.0.1:" + c.info()["tcp"].rpartition(":")[2]
            with mock.patch.dict(os.environ, OPD_SOCKET=address, OPD_TOKEN_FILE=token.name):
                yield c


@check
def over_tcp_a_weight_is_sent_when_it_changes(_: opd.Client) -> None:
    with over_tcp(), torch.no_grad():
        net, x = mlp(512), torch.randn(300, 512)
        model, weight = compiled(net), net[0].weight
        for write in (
            lambda: None,
            lambda: weight.data.mul_(2),
            lambda: weight.detach().numpy().fill(0.001),
            lambda: net.load_state_dict(mlp(512).state_dict(), assign=True),
        ):
            write()
            same(model(x), net(x))
        with requests() as methods:
            model(x)
        with requests() as after_a_write:
            net[2].bias.data += 1
            same(model(x), net(x))
        assert after_a_write.count("write") == methods.count("write") + 1
        assert not any(map(is_shared, net.parameters()))


@check
def over_tcp_graphs_are_as_before(_: opd.Client) -> None:
    with over_tcp() as c:
        graphs.lengths_may_vary(c)
        graphs.inputs_and_buffers_may_be_written(c)
        graphs.results_are_ordinary_tensors(c)
        graphs.what_runs_in_pytorch_gets_the_strides_of_eager_mode(c)
        graphs.gradients_equal_those_of_eager_mode(c)
