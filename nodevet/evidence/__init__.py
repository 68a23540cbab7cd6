"""Turns text into the model, one file per format."""
