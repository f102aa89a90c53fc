"""Settings as keywords."""

import os
from collections.abc import Mapping
from datetime import timedelta

Time = float | timedelta | str
"""Seconds, a timedelta, or text such as "250 ms"."""

Setting = str | float | timedelta | os.PathLike[str] | None


def as_text(settings: Mapping[str, Setting]) -> dict[str, str]:
    """None leaves a setting to the environment."""
    return {
        name: str(value.total_seconds() if isinstance(value, timedelta) else value)
        for name, value in settings.items()
        if value is not None
    }


def choose(name: str, value: str, choices: tuple[str, ...]) -> int:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return choices.index(value)


def path_bytes(path: str | os.PathLike[str]) -> bytes:
    if b"\0" in (encoded := os.fsencode(path)):
        raise ValueError(f"{path!r} has a null character")
    return encoded
