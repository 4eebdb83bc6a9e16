"""The example, against one private daemon with no Ray. "Equal" is bit for bit."""

import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
import ray_embeddings
from processes import PATIENCE, await_equal, daemons, traces
from ray_embeddings import Batch, Embed
from samples import TEXTS

import opd
import opd.ray

TABLE = pa.table({"id": range(len(TEXTS)), "text": TEXTS})


def locally(embedder: tuple[Path, Path], batch_size: int) -> Any:
    model, tokenizer = embedder
    with opd.start("--threads", 1) as client:
        program = client.load(model)
        embed = Embed(lambda *inputs: program(*inputs).numpy(), tokenizer.read_text("utf-8"))
        batches = (TEXTS[at : at + batch_size] for at in range(0, len(TEXTS), batch_size))
        return np.concatenate([embed({"text": texts})["embedding"] for texts in batches])


def assert_each_row_once(rows: list[dict[str, Any]], want: Any) -> None:
    rows = sorted(rows, key=lambda row: row["id"])
    assert [(row["id"], row["text"]) for row in rows] == list(enumerate(TEXTS))
    assert np.array([row["embedding"] for row in rows], np.float32).tobytes() == want.tobytes()


def test_a_rows_embedding_does_not_depend_on_its_batch(embedder: tuple[Path, Path]) -> None:
    alone = locally(embedder, 1)
    assert np.isfinite(alone).all() and len(np.unique(alone, axis=0)) > 0.9 * len(TEXTS)
    for size in 5, len(TEXTS):
        assert locally(embedder, size).tobytes() == alone.tobytes()
    if os.environ.get("OPD_MINILM"):
        assert np.abs(alone - np.load(embedder[0].with_name("eager.npy"))).max() <= 1e-5


def test_the_example_runs_and_leaves_nothing(
    cluster: Any, add_node: Callable[[], Any], embedder: tuple[Path, Path], tmp_path: Path
) -> None:
    add_node()
    texts, output = tmp_path / "texts.parquet", tmp_path / "embeddings"
    pq.write_table(TABLE, texts)
    command = [sys.executable, ray_embeddings.__file__, *map(str, [*embedder, texts, output])]
    subprocess.run(command, check=True, env=os.environ | {"RAY_ADDRESS": cluster.address})
    await_equal(traces, [])
    assert_each_row_once(pq.read_table(output).to_pylist(), locally(embedder, 1))


class Doomed(Embed):
    """On one node it finishes a batch, and hangs in the next. Elsewhere it waits for that."""

    def __init__(self, model: opd.ray.Model, tokenizer: str, node_id: str, hung: Path) -> None:
        super().__init__(model, tokenizer)
        self.is_doomed = ray.get_runtime_context().get_node_id() == node_id
        self.hung, self.batches = hung, 0

    def __call__(self, batch: Batch) -> Batch:
        result = super().__call__(batch)
        self.batches += 1
        if self.is_doomed and self.batches == 2:
            self.hung.touch()
            await_equal(lambda: "alive", "killed")
        if not self.is_doomed:
            await_equal(self.hung.exists, True)
        return result


class Usher:
    """Holds one of the head's two seats, so that one worker has to go to the second node."""


@pytest.mark.usefixtures("job")
def test_every_row_comes_back_once_when_a_node_is_killed(
    cluster: Any, add_node: Callable[[], Any], embedder: tuple[Path, Path], tmp_path: Path
) -> None:
    node, hung = add_node(), tmp_path / "hung"
    usher = ray.remote(Usher).options(num_cpus=0, resources={"head": 1, "seat": 1}).remote()
    ray.get(usher.__ray_ready__.remote())
    model, tokenizer = opd.ray.Model(embedder[0]), embedder[1].read_text("utf-8")
    blocks = [TABLE.take(list(range(at, at + 8))) for at in range(0, len(TEXTS), 8)]
    embedded = ray.data.from_arrow(blocks).map_batches(
        Doomed,
        fn_constructor_args=(model, tokenizer, node.node_id, hung),
        batch_size=8,
        num_cpus=1,
        resources={"seat": 1},
        compute=ray.data.ActorPoolStrategy(size=2),
    )
    pool = ThreadPoolExecutor(1)
    rows = pool.submit(embedded.take_all)
    await_equal(lambda: (hung.exists(), len(daemons())), (True, 2))
    with opd.ray.connect() as survivor:
        cluster.remove_node(node, allow_graceful=False)  # SIGKILL
        ray.kill(usher)
        await_equal(lambda: list(daemons()), [survivor.socket])
    assert_each_row_once(rows.result(PATIENCE), locally(embedder, 1))
