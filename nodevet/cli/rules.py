"""nodevet rules"""

from typing import TYPE_CHECKING, Annotated

import typer

from nodevet.cli import console
from nodevet.cli.live_options import JsonOption, load_settings

if TYPE_CHECKING:
    from nodevet.rules.rule_docs import RuleDoc

SiteConfigOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="A config whose own rules to include.")
]


def all_rule_docs(config: str | None) -> "dict[str, RuleDoc]":
    """Ours, and those that the site's config adds."""
    from nodevet.rules.rule_docs import rule_docs

    settings = load_settings(config, None)
    return rule_docs() | {name: each.doc for name, each in settings.affinity.items()}


def rules(
    as_json: JsonOption = False,
    config: SiteConfigOption = None,
) -> None:
    """List every rule, with its usual severity."""
    import msgspec

    from nodevet.report.as_json import SCHEMA, dump

    docs = all_rule_docs(config)
    if as_json:
        entries = [{"rule": rule, **msgspec.to_builtins(doc)} for rule, doc in docs.items()]
        console.show(dump({"schema": SCHEMA, "rules": entries}))
        return
    page = console.new_page()
    widest = max(map(len, docs))
    for rule, doc in docs.items():
        page.line(doc.title, f"{rule:{widest}}  {doc.severity.value}  ")
    page.gap()
    page.line("For more about one: nodevet explain RULE")
    console.show(page)
