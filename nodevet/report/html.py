"""Fills the templates in templates/, each of which makes one self-contained page."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nodevet import __version__
from nodevet.report.inert import for_terminal


def render(template_name: str, **values: object) -> str:
    """Every value is escaped. Only `|safe` lets one through as markup, such as our own SVG."""
    return _environment().get_template(template_name).render(version=__version__, **values)


@cache
def _environment() -> Environment:
    return Environment(
        loader=PackageLoader("nodevet.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_inert,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def _inert(value: object) -> object:
    """Escaping leaves the marks that reorder or hide text, and a browser obeys them too."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return "\n".join(map(for_terminal, value.split("\n")))
    return value
