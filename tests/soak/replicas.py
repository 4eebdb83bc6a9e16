"""Replicas behind HAProxy are stopped and started again, under stateless load."""

import argparse

from bench.report import Report
from harness.replicas import Replicas, restart_under_load

STOPS, CALLS_BETWEEN = 30, 700


def run(options: argparse.Namespace, report: Report) -> None:
    with Replicas(opd=options.opd) as replicas:
        outcomes = restart_under_load(replicas, STOPS, CALLS_BETWEEN)
    right = outcomes.pop("right", 0)
    measured = f"{STOPS} stops, {right:,} right answers, {dict(outcomes) or 'no other'}"
    report.target("replicas: SIGTERM loses no stateless call", measured, met=not outcomes)
