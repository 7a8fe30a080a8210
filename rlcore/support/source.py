"""Tells one state of the package's code from another, as a version number can't in a clone."""

import zlib
from functools import cache
from pathlib import Path


@cache
def source_digest(*patterns: str) -> str:
    """Return a short checksum of rlcore's source: the files that match, or else all."""
    package = Path(__file__).parents[1]
    sources = sorted(path for pattern in patterns or ["**/*.py"] for path in package.glob(pattern))
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in sources)):08x}"
