"""Names each bundled component, with its licence."""

import json
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from runtime import SITE
from tools import CHECKOUT, BuildError

_LICENCE_FILES = ("LICEN", "COPYING", "NOTICE", "AUTHORS")


class Component(NamedTuple):
    name: str
    version: str
    licence: str
    text: str


def components(environment: Path, runtime: Path) -> list[Component]:
    found = [*_from_conda(environment, runtime), *_from_wheels(runtime / SITE)]
    if bare := [each.name for each in found if not each.licence]:
        raise BuildError(f"no licence was found for {', '.join(bare)}")
    return sorted(found, key=lambda each: each.name.lower())


def table(found: list[Component]) -> str:
    return "".join(f"{each.name:<24} {each.version:<16} {each.licence}\n" for each in found)


def notices(found: list[Component]) -> str:
    own = Component("nodevet", "", "Apache-2.0", (CHECKOUT / "LICENSE").read_text("utf-8"))
    return "\n".join(
        f"{'=' * 78}\n{each.name} {each.version}\nLicence: {each.licence}\n\n{each.text}"
        for each in (own, *found)
    )


def _from_conda(environment: Path, runtime: Path) -> Iterator[Component]:
    for path in (environment / "conda-meta").glob("*.json"):
        record = json.loads(path.read_text("utf-8"))
        files = (name for name in record["files"] if name.startswith(("bin/", "lib/")))
        if any((runtime / name).is_file() for name in files if "site-packages" not in name):
            texts = Path(record["extracted_package_dir"], "info/licenses").rglob("*")
            yield Component(record["name"], record["version"], record["license"], _joined(texts))


def _from_wheels(site: Path) -> Iterator[Component]:
    for folder in site.glob("*.dist-info"):
        about = metadata.Distribution.at(folder).metadata
        if about["Name"] == "nodevet":
            continue
        classifiers = about.get_all("Classifier", [])
        names = [
            *about.get_all("License-Expression", []),
            *(line.rpartition(" :: ")[2] for line in classifiers if line.startswith("License ::")),
            *(text.strip().partition("\n")[0] for text in about.get_all("License", [])),
        ]
        texts = (path for path in folder.rglob("*") if path.name.upper().startswith(_LICENCE_FILES))
        text = _joined(texts) or f"Its notice is in its own files, under /usr/lib/nodevet/{SITE}.\n"
        yield Component(about["Name"], about["Version"], next(iter(names), ""), text)


def _joined(paths: Iterator[Path]) -> str:
    return "\n".join(path.read_text("utf-8", "replace") for path in sorted(paths) if path.is_file())
