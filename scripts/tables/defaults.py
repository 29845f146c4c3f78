"""Writes src/spec/load/defaults/: the default of each variable of kubespray and of image-builder.

    defaults.py KUBESPRAY IMAGE_BUILDER OUTPUT

The first two are checkouts. `src/spec/load/defaults/mod.rs` makes a user's value short in the same way.
"""

import hashlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import yaml

WORDS = {"yes": "true", "on": "true", "true": "true", "no": "false", "off": "false", "false": "false", "null": "", "~": ""}
# These change with each release of image-builder, or only steer its own tools.
PASSING = r"_(versions?|series|semver|sha256)$|^(ansible|goss)_|^build_target$"


def plain(value: object) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={plain(value[key])}" for key in sorted(value))
    if isinstance(value, list):
        return ",".join(map(plain, value))
    text = " ".join(str(value).split())
    return WORDS.get(text.lower(), text)


def short(value: object) -> str:
    text = plain(value)
    if re.fullmatch(r"[\w.:/-]{0,24}", text, re.ASCII):
        return f"={text}"
    return "#" + hashlib.sha256(text.encode()).hexdigest()[:8]


def table(files: Iterable[Path], left_out: str) -> str:
    values: dict[str, set[str]] = {}
    for file in files:
        for name, value in (yaml.load(file.read_text(), yaml.BaseLoader) or {}).items():
            if not re.search(left_out, name):
                values.setdefault(name, set()).add(short(value))
    return "".join(f"{name} {' '.join(sorted(values[name]))}\n" for name in sorted(values))


def main(kubespray: Path, image_builder: Path, output: Path) -> None:
    files = [*kubespray.glob("roles/**/defaults/**/*.yml"), *kubespray.glob("inventory/sample/group_vars/**/*.yml")]
    (output / "kubespray.txt").write_text(table(files, r"^ansible_"))
    config = image_builder / "images/capi/packer/config"
    files = [file for file in [*config.glob("*.json"), *config.glob("windows/*.json")] if "-args" not in file.name]
    (output / "image-builder.txt").write_text(table(files, PASSING))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
