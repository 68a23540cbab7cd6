"""Installs the programs that we measure against, each in an environment of its own."""

import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
PEERS = CHECKOUT / "build" / "peers"


def install(program: str, *requirements: str) -> Path:
    folder = PEERS / program
    if not (folder / "bin" / "pip").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip = [folder / "bin" / "pip", "install", "--quiet"]
    subprocess.run([*pip, *requirements], check=True, capture_output=True)
    return folder / "bin" / program
