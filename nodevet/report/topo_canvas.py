"""Boxes, wires and text in an SVG document. Every string that it is given stays text."""

from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from nodevet.report.inert import for_terminal

INK, FAINT, WIRE = "#1c2530", "#55616e", "#8793a0"
NVLINK, ALARM = "#3d7a12", "#c0261b"
# A viewer picks the font, so text is fitted to the widest that it is likely to pick.
_FONTS = "Helvetica, Arial, 'DejaVu Sans', sans-serif"
_EMS_PER_LETTER = 0.6


class Paint(NamedTuple):
    fill: str
    edge: str


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @property
    def middle(self) -> float:
        return self.x + self.width / 2

    @property
    def right(self) -> float:
        return self.x + self.width

    @property
    def bottom(self) -> float:
        return self.y + self.height


def letters_in(width: float, size: float) -> int:
    return max(int(width / (size * _EMS_PER_LETTER)), 1)


def width_of(text: str, size: float) -> float:
    return len(text) * size * _EMS_PER_LETTER


class Canvas:
    """Wires lie under boxes, and boxes under text, in whatever order they are drawn."""

    def __init__(self) -> None:
        self._wires = Element("g", fill="none")
        self._boxes = Element("g")
        self._texts = Element("g", fill=INK)

    def box(self, box: Box, paint: Paint, weight: float = 1, radius: float = 5) -> None:
        look = {"rx": radius, "fill": paint.fill, "stroke": paint.edge, "stroke-width": weight}
        _add(self._boxes, "rect", {**box._asdict(), **look})

    def wire(
        self,
        *points: tuple[float, float],
        colour: str = WIRE,
        weight: float = 1.5,
        dash: bool = False,
    ) -> None:
        course = " ".join(f"{x:g},{y:g}" for x, y in points)
        look = {"stroke": colour, "stroke-width": weight, "stroke-linejoin": "round"}
        dashes = {"stroke-dasharray": "5 3"} if dash else {}
        _add(self._wires, "polyline", {"points": course, **look, **dashes})

    def text(
        self,
        at: tuple[float, float],
        text: str,
        size: float,
        room: float,
        colour: str = INK,
        bold: bool = False,
        centred: bool = False,
    ) -> None:
        """Cut short if it would be wider than `room`."""
        text, most = _inert(text), letters_in(room, size * (1.1 if bold else 1))
        look: dict[str, object] = {"x": at[0], "y": at[1], "font-size": size}
        look |= {} if colour == INK else {"fill": colour}
        look |= {"font-weight": "bold"} if bold else {}
        look |= {"text-anchor": "middle"} if centred else {}
        if text:
            _add(self._texts, "text", look).text = (
                text if len(text) <= most else f"{text[: most - 1]}…"
            )

    def document(self, title: str, width: float, height: float) -> str:
        size = {"width": f"{width:.0f}", "height": f"{height:.0f}"}
        frame = {"viewBox": f"0 0 {width:.0f} {height:.0f}", "font-family": _FONTS, "role": "img"}
        svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", **size, **frame})
        SubElement(svg, "title").text = _inert(title)
        SubElement(svg, "rect", {**size, "fill": "#ffffff"})
        svg.extend((self._wires, self._boxes, self._texts))
        indent(svg, "")
        text = tostring(svg, encoding="unicode") + "\n"
        return text.encode("ascii", "xmlcharrefreplace").decode()


def _add(layer: Element, tag: str, attributes: dict[str, object]) -> Element:
    spelt = {k: f"{v:g}" if isinstance(v, float) else str(v) for k, v in attributes.items()}
    return SubElement(layer, tag, spelt)


def _inert(text: str) -> str:
    """XML has no way to write these two, even escaped."""
    return for_terminal(text).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")
