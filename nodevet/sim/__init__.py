"""Simulated nodes, for the demo and the test rig."""
