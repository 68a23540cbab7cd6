"""The agent's SQLite database: one writer, and readers that need no privilege."""
