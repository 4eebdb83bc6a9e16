"""opd's two ways to run a model: exported and published, and through torch.compile."""

import copy
from pathlib import Path

import torch
from torch import Tensor

import opd
import zoo
from opd.torch._backend import backend  # its name is known only once the package is installed

from .cases import Call, Case, first, load, prepared


def model_file(name: str, client: opd.Client) -> Path:
    """One for all sizes. The lowering and the daemon's operators decide what is in it."""

    def make(path: Path) -> None:
        model = load(name)
        opd.export(
            model, model.example(), path, dynamic_shapes=model.dynamic_shapes(), client=client
        )

    files = [Path(zoo.__file__), *sorted(Path(opd.__file__).parent.glob("torch/*.py"))]
    sources = [torch.__version__, *client.ops(), *(file.read_text() for file in files)]
    return prepared(f"{name}.safetensors", sources, make)


def exported(case: Case, inputs: tuple[Tensor, ...], client: opd.Client) -> Call:
    """Each call sends its inputs, but for a decoder's cache, which stays in the daemon."""
    program = client.publish(case.name, model_file(case.name, client))
    fresh = 1 if isinstance(case.model, zoo.Decoder) else len(inputs)
    arguments = [*(t.numpy() for t in inputs[:fresh]), *map(client.tensor, inputs[fresh:])]
    return lambda: torch.from_dlpack(first(program(*arguments)))


def compiled(case: Case, inputs: tuple[Tensor, ...]) -> Call:
    """Of a copy, so that whatever the backend does with the weights leaves eager's alone."""
    model = torch.compile(copy.deepcopy(case.model), backend=backend, dynamic=False, fullgraph=True)
    return lambda: first(model(*inputs))
