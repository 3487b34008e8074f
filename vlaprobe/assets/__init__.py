"""Data only: MJCF, textures and suite files."""

from pathlib import Path

ASSETS = Path(__file__).parent
