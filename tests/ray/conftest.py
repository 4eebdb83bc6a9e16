"""One Ray cluster for all tests, with a job for each, which must leave nothing behind."""

import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import ray
import samples
from processes import await_equal, running, traces
from ray.cluster_utils import Cluster

NODE = {"object_store_memory": 80 << 20, "include_dashboard": False}
SYSTEM = {
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "worker_niceness": 0,  # or on a busy machine workers take minutes to start
}


def pytest_sessionstart() -> None:
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"] or os.environ.get("RAY_USAGE_STATS_ENABLED") != "0":
        pytest.exit(f"Ray may run only with loopback alone, not {interfaces}: use ./dev ray")


def unroutable() -> int:
    """How often anything in this namespace has tried an IPv4 address beyond it."""
    names, counts = Path("/proc/net/snmp").read_text().splitlines()[:2]
    return int(counts.split()[names.split().index("OutNoRoutes")])


@pytest.fixture(scope="session")
def cluster() -> Iterator[Any]:
    before = set(running())
    cluster = Cluster()
    cluster.add_node(num_cpus=3, resources={"head": 8, "seat": 2}, _system_config=SYSTEM, **NODE)
    yield cluster
    cluster.shutdown()
    ours = {pid for pid, words in running().items() if words[-1].endswith("ray_process_reaper.py")}
    await_equal(lambda: [w for pid, w in running().items() if pid not in before | ours], [])
    assert unroutable() == 0


@pytest.fixture
def add_node(cluster: Any) -> Iterator[Callable[[], Any]]:
    yield lambda: cluster.add_node(num_cpus=1, resources={"second": 8, "seat": 1}, **NODE)
    for node in list(cluster.worker_nodes):
        cluster.remove_node(node, allow_graceful=False)


@pytest.fixture
def job(cluster: Any, add_node: object) -> Iterator[None]:
    """It ends while its nodes are still up."""
    ray.init(address=cluster.address)
    yield
    ray.shutdown()
    await_equal(traces, [])


@pytest.fixture
def small(tmp_path: Path) -> Path:
    return samples.write_model(tmp_path / "small.safetensors")


@pytest.fixture
def embedder(small: Path) -> tuple[Path, Path]:
    """A model file and its tokenizer."""
    if folder := os.environ.get("OPD_MINILM"):
        return Path(folder, "model.safetensors"), Path(folder, "tokenizer.json")
    return small, samples.write_tokenizer(small.with_name("tokenizer.json"))
