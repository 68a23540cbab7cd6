"""Sets of CPUs or NUMA nodes, in the kernel's two spellings."""

import re
from collections.abc import Iterable

_HIGHEST = 65535


def parse_list(text: str) -> tuple[int, ...] | None:
    """From "0-3,8". None if it is not such a list."""
    spans = []
    for part in filter(None, text.strip().split(",")):
        match = re.fullmatch(r" *([0-9]{1,5})(?:-([0-9]{1,5}))? *", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= _HIGHEST:
            return None
        spans.append((int(match[1]), int(match[2] or match[1])))
    numbers: list[int] = []
    for low, high in sorted(spans):  # Where ranges overlap, no number is counted out twice.
        numbers += range(max(low, numbers[-1] + 1) if numbers else low, high + 1)
    return tuple(numbers)


def parse_mask(text: str) -> tuple[int, ...] | None:
    """From "00000001,0000000f": 32 bits to a word, the highest first."""
    words = [word.removeprefix("0x") for word in text.strip().split(",")]
    if len(words) * 32 > _HIGHEST or not all(re.fullmatch("[0-9a-fA-F]{0,8}", w) for w in words):
        return None
    mask = int("".join(word.zfill(8) for word in words), 16)
    return tuple(bit for bit, digit in enumerate(reversed(f"{mask:b}")) if digit == "1")


def format_list(numbers: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)
