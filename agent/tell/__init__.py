"""What the agent tells the outside: metrics, the journal, a webhook and a command hook."""
