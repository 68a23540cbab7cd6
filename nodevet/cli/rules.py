"""nodevet rules"""

from typing import Annotated

import typer

from nodevet.cli import console


def rules(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """List every rule, with its usual severity."""
    import msgspec

    from nodevet.report.as_json import SCHEMA, dump
    from nodevet.rules.rule_docs import rule_docs

    docs = rule_docs()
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
