"""Threads, forks, daemons that come and go, and other clients' layers."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch

import opd

from .rig import check, compiled, mlp, same, twins

ROOT = Path(__file__).parents[3]


@check
def threads_may_share_a_model(c: opd.Client) -> None:
    model, eager = twins(mlp().requires_grad_(False))
    xs = list(torch.randn(200, 2, 8))
    model(xs[0])
    with ThreadPoolExecutor(4) as pool:
        same(list(pool.map(model, xs)), list(map(eager, xs)))


@check
def after_a_fork_each_process_has_its_own_weights(c: opd.Client) -> None:
    net, x = mlp().requires_grad_(False), torch.randn(2, 8)
    model = compiled(net)
    before, bias = model(x), net[2].bias
    reader, writer = os.pipe()
    if not (child := os.fork()):
        status = 1
        try:
            os.read(reader, 1)
            same(model(x), before)
            bias += 1
            same(model(x), before + 1)
            status = 0
        finally:
            os._exit(status)
    try:
        bias += 5
        same(model(x), before + 5)
    finally:
        os.write(writer, b".")
        status = os.waitpid(child, 0)[1]
        os.close(reader)
        os.close(writer)
    assert status == 0
    same(model(x), before + 5)


@check
def a_daemon_may_be_missing_and_come_back(c: opd.Client) -> None:
    net, x = mlp().requires_grad_(False), torch.randn(2, 8)
    model = compiled(net)

    def refusal() -> str:
        try:
            model(x)
        except Exception as error:
            return str(error)
        return "no error"

    with mock.patch.dict(os.environ, OPD_SOCKET=f"{c.socket}.none"):
        assert "no daemon at" in refusal()
    view, daemon = None, Path(f"/proc/{c.pid}/exe").resolve()
    for _ in range(2):
        with opd.start(daemon=daemon) as own, mock.patch.dict(os.environ, OPD_SOCKET=own.socket):
            same(model(x), net(x))
            view = net[0].bias.numpy() if view is None else view
            view += 1
            same(model(x), net(x))
            own.close()
            assert "daemon" in refusal() and "no daemon at" in refusal()


@check
def the_nan_checker_finds_a_fault_inside(c: opd.Client) -> None:
    model = compiled(lambda x: (x - 2).sqrt().sum())
    assert model(torch.full((5,), 3.0)) == 5
    command = [sys.executable, str(ROOT / "client/examples/nan_checker.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as checker:
        try:
            assert checker.stdout and checker.stdout.readline() == "attached\n"
            assert model(torch.full((5,), 6.0)) == 10
            assert model(torch.ones(5)).isnan()
            said = checker.communicate(timeout=60)[0]
        finally:
            checker.kill()
    assert said == "aten::sqrt made the first NaN, from inputs of shapes [(5,)]\n", said
