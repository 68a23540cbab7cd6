"""Shell completion for our own values."""


def complete_rule(incomplete: str) -> list[str]:
    from nodevet.rules.rule_docs import rule_docs

    return [rule for rule in rule_docs() if rule.startswith(incomplete)]


def complete_profile(incomplete: str) -> list[str]:
    from nodevet.rules.profiles import platform_names

    return [name for name in platform_names() if name.startswith(incomplete)]
