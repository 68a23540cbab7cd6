"""The commands. Each imports heavy packages only when it runs."""
