"""Shell completion for our own values."""


def complete_rule(incomplete: str) -> list[str]:
    from nodevet.rules.rule_docs import rule_docs

    return [rule for rule in rule_docs() if rule.startswith(incomplete)]
