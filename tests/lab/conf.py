"""Files in oslo.config's dialect. Standard library only."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

#: Options by section. A list is written with commas, and `None` leaves an option out.
Config = Mapping[str, Mapping[str, Any]]


class Repeated(list[str]):
    """The values of a multi-valued option, written one to a line."""


def merged(*configs: Config | None) -> dict[str, dict[str, Any]]:
    """Later options replace earlier ones."""
    result: dict[str, dict[str, Any]] = {}
    for config in configs:
        for section, options in (config or {}).items():
            result.setdefault(section, {}).update(options)
    return result


def render(config: Config) -> str:
    lines = []
    for section, options in config.items():
        lines.append(f"[{section}]")
        for name, value in options.items():
            if isinstance(value, Repeated):
                lines += [f"{name} = {item}" for item in value]
            elif isinstance(value, list):
                lines.append(f"{name} = {','.join(value)}")
            elif value is not None:
                lines.append(f"{name} = {value}")
        lines.append("")
    return "\n".join(lines)


def write(path: Path, config: Config) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.write_text(render(config))
    return path
