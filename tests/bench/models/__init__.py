"""Whole models against PyTorch eager, Inductor and ONNX Runtime, and what a program costs."""

import argparse

import torch

from ..report import Report


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The rows are 'minilm 1x32' and 'minilm 8x128'; 'distilgpt2 N', 'smollm2 N' and "
        "'resnet50 N' for batches of 1 and 8; 'instruction', 'memory' and 'start-up'."
    )
    add = parser.add_argument
    add("--way", choices=["exported", "compiled"], help="only this one of opd's")
    add("--jit", action="store_true", help="try Inductor through torch.compile too, which is slow")


def run(options: argparse.Namespace, report: Report) -> None:
    # Only now, since the other suites run without transformers and ONNX Runtime.
    from . import costs, whole
    from .cases import CASES, THREADS

    torch.set_num_threads(THREADS)
    if cases := [case for case in CASES if report.wants(case.row)]:
        whole.compare(cases, options, report)
    if rows := [measure for row, measure in costs.ROWS.items() if report.wants(row)]:
        report.table("What a program costs", "Work", "PyTorch", "opd", "Ratio")
        for measure in rows:
            measure(options, report)
