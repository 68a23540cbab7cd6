"""nodevet fleet"""


def fleet() -> None:
    """Check many nodes."""
