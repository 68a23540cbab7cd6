"""The files that each release stored, and what that release read in them."""

import json
import lzma
from pathlib import Path

from tests.released import making

NAMES = sorted(path.parent.name for path in Path(__file__).parent.glob("*/expected.json"))


class Released:
    """A copy of one set, which a test may change."""

    def __init__(self, name, folder):
        self.folder, self.database = folder, folder / making.DATABASE
        folder.mkdir(exist_ok=True)
        for path in Path(__file__).with_name(name).iterdir():
            unpack = lzma.decompress if path.suffix == ".xz" else bytes
            copy = folder / path.name.removesuffix(".xz")
            copy.write_bytes(unpack(path.read_bytes()))
            copy.chmod(0o644)
        self.expected = json.loads((folder / "expected.json").read_text())
        self.made = self.expected["made"]

    def answer(self, *arguments, after_s=1):
        return making.answer(arguments, self.folder, self.made + after_s)


def lost(before, now, where=""):
    """Where `now` lacks or alters something in `before`. It may have more keys."""
    if isinstance(before, dict) and isinstance(now, dict):
        for key, value in before.items():
            path = f"{where}.{key}"
            yield from lost(value, now[key], path) if key in now else [f"{path} is gone"]
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        for place, pair in enumerate(zip(before, now, strict=True)):
            yield from lost(*pair, f"{where}[{place}]")
    elif before != now:
        yield f"{where} was {before!r:.300}, and is {now!r:.300}"
