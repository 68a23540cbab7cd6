"""How the parts of a node are wired. Pure."""
