"""FEATCACHE_HOME: what is kept between commands."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    """The folder for what is kept between commands: FEATCACHE_HOME, or the user's cache directory."""
    return Path(os.environ.get("FEATCACHE_HOME") or platformdirs.user_cache_dir("featcache")).expanduser()
