"""PyTorch eager, Inductor and ONNX Runtime. Each gives its ways to run a case; the best counts."""

import copy
import functools
import inspect
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnx.parser
import onnxruntime
import torch
from onnxruntime.capi import onnxruntime_pybind11_state as onnx_errors
from torch import Tensor

from .cases import PAST, THREADS, Call, Case, first, prepared

INDUCTOR = {"freezing": True, "compile_threads": 1}
PROVIDERS = ["CPUExecutionProvider"]
ONNX_TYPES = {torch.float32: "float", torch.bfloat16: "bfloat16"}


class Unsupported(Exception):
    """A peer can't run a model."""


def versions() -> str:
    return f"PyTorch {torch.__version__} and ONNX Runtime {onnxruntime.__version__}"


def sources(case: Case, *packages: str) -> list[str]:
    versions = map(version, ("torch", "transformers", *packages))
    return [inspect.getsource(case.model.forward), f"{PAST} {THREADS}", *versions]


def eager(case: Case, inputs: tuple[Tensor, ...]) -> list[Call]:
    model = case.model
    calls: list[Call] = [lambda: first(model(*inputs))]
    if any(isinstance(module, torch.nn.Conv2d) for module in model.modules()):
        other = copy.deepcopy(model).to(memory_format=torch.channels_last)
        pixels = inputs[0].contiguous(memory_format=torch.channels_last)
        calls.append(lambda: other(pixels))
    return calls


def inductor(case: Case, inputs: tuple[Tensor, ...]) -> list[Call]:
    """Ahead of time, which leaves no Python and no guards around the kernels."""

    def make(path: Path) -> None:
        torch._inductor.aoti_compile_and_package(
            torch.export.export(case.model, inputs),
            package_path=str(path),
            inductor_configs=dict(INDUCTOR),
        )

    machine = torch.backends.cpu.get_cpu_capability()
    path = prepared(f"{case.row}.pt2", [*sources(case), machine], make)
    run = torch._inductor.aoti_load_package(str(path), run_single_threaded=True).loader.run
    return [lambda: first(run(list(inputs)))]


def inductor_jit(case: Case, inputs: tuple[Tensor, ...]) -> Call:
    model = torch.compile(copy.deepcopy(case.model), dynamic=False, options=dict(INDUCTOR))
    return lambda: first(model(*inputs))


def onnx_runtime(case: Case, inputs: tuple[Tensor, ...]) -> list[Call]:
    """As exported, and with the fusions for transformers that ONNX Script has for this runtime."""

    @functools.cache
    def exported() -> Any:
        return torch.onnx.export(case.model, inputs, verbose=False)

    def make_fused(path: Path) -> None:
        from onnxscript.rewriter.ort_fusions import optimize_for_ort

        optimize_for_ort(exported().model)
        exported().save(path)

    need_product(ONNX_TYPES[case.model.dtype])
    texts = sources(case, "onnxscript")
    plain = session_call(prepared(f"{case.row}.onnx", texts, lambda p: exported().save(p)), inputs)
    return [plain, session_call(prepared(f"{case.row} fused.onnx", texts, make_fused), inputs)]


def need_product(element: str) -> None:
    """Asks the runtime before minutes go into an export that it would refuse."""
    graph = f"product ({element}[4, 4] x) => ({element}[4, 4] y) {{ y = MatMul(x, x) }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {graph}')
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), providers=PROVIDERS)
    except onnx_errors.NotImplemented as error:
        raise Unsupported(f"it has no product in {element} ({error})") from None


def session_call(path: Path, inputs: tuple[Tensor, ...]) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options, PROVIDERS)
    feed = {about.name: t.numpy() for about, t in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: torch.from_numpy(session.run(None, feed)[0])
