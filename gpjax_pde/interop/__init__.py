"""Adapters for tinygp and GPJax. Each needs its library, which is an optional extra."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name not in ("tinygp", "gpjax"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
