"""Reads saved evidence from files, pipes, folders and archives."""
