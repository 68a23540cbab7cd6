"""nodevet slurm"""

import typer

slurm = typer.Typer(help="Slurm hooks.")
