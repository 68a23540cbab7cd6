"""Everything that touches this node."""
