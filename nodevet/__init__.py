"""Tells whether a GPU server is fit for the next job.

The stable interface is the command line and its JSON. `__all__` is the whole public Python API:
every submodule is internal.
"""

__all__ = ["__version__"]
__version__ = "0.1.0"
