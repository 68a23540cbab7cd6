"""What good looks like, as TOML, and its loaders."""
