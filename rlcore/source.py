"""Tells one state of the package's code from another, as a version number can't in a clone."""

import zlib
from functools import cache
from pathlib import Path


@cache
def source_digest() -> str:
    """Return a short checksum of all of rlcore's source."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in sources)):08x}"
