"""What `nodevet place` needs from this process and this node."""
