"""Picks the lines that hold a keyword out of a large block, without visiting the others."""

from collections.abc import Iterable, Iterator

from nodevet.evidence.decode import Block


class Sieve:
    def __init__(self, keywords: Iterable[str]) -> None:
        self._keywords = tuple(keywords)

    def lines(self, block: Block) -> Iterator[tuple[int, str]]:
        text = block.text
        starts = {0}
        for keyword in self._keywords:
            at = text.find(keyword)
            while at >= 0:
                starts.add(text.rfind("\n", 0, at) + 1)
                at = text.find(keyword, text.find("\n", at))
        index = previous = 0
        for start in sorted(starts):
            index += text.count("\n", previous, start)
            previous = start
            yield block.numbers[index], text[start : text.find("\n", start)]
