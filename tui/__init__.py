"""The Textual dashboard and drills."""
