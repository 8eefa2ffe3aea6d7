"""A name for the code that makes results, so that another version's are never passed off as this one's."""

import functools
import importlib.metadata
from pathlib import Path

from featcache import content_hash

_PACKAGE = Path(__file__).parent.parent
_DECIDES_NOTHING = {"reporting", "reviewing", "inference"}


@functools.cache
def code_version() -> str:
    """The release, and a hash of the source files that decide a result."""
    files = [file for file in sorted(_PACKAGE.rglob("*.py")) if file.parent.name not in _DECIDES_NOTHING]
    digest = content_hash("\0".join(file.read_text(encoding="utf-8") for file in files).encode())
    return f"{importlib.metadata.version('featcache')}+{digest.hex()[:12]}"
