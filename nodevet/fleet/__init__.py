"""Many nodes' reports, gathered and compared."""
