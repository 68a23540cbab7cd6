"""The agent: worker processes that read the node, and the loop that supervises them."""
