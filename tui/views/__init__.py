"""The screens. Each turns a frame into lines, and knows nothing of the terminal."""
