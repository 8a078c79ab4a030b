"""Detects that this process was forked, after which native thread pools are unusable."""

import os

_IMPORT_PROCESS_ID = os.getpid()


def is_forked_child() -> bool:
    """Return whether this process was forked from one that had imported unhaze.

    A child inherits the state of OpenMP's and GDAL's thread pools, but not their threads. Work
    that is submitted to them hangs or aborts, so a child must use one thread.
    """
    return os.getpid() != _IMPORT_PROCESS_ID
