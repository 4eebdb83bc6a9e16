"""For scikit-build-core: the platform wheel is the client package, with the programs added."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def dynamic_metadata(settings: Mapping[str, str], project: Mapping[str, Any]) -> dict[str, Any]:
    client = tomllib.loads(Path(settings["input"]).read_text())["project"]
    # A field that the root's pyproject.toml neither has nor expects fails the build.
    return {field: value for field, value in client.items() if field not in project}
