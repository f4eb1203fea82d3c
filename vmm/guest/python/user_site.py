"""Lets an action import what it has just installed with pip."""

from __future__ import annotations

import os
import site
import sys
from importlib import machinery


def watch() -> None:
    """Python leaves the user's folder off its path unless it exists at start-up, which it never does."""
    folder = site.getusersitepackages()
    if not site.ENABLE_USER_SITE or folder in sys.path or not os.access(os.path.expanduser("~"), os.R_OK):
        return
    system = site.getsitepackages()
    sys.path.insert(next((i for i, entry in enumerate(sys.path) if entry in system), len(sys.path)), folder)
    # Left to itself, the first import would note the folder as missing for good.
    sys.path_importer_cache[folder] = machinery.FileFinder(
        folder,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )
