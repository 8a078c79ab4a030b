"""The number of threads to use."""

import os

from unhaze.common.fork import is_forked_child


def get_thread_count() -> int:
    """Return the number of usable cores. `OMP_NUM_THREADS` overrides it, as it does in PyTorch."""
    if is_forked_child():
        return 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal():
        return max(int(limit), 1)
    return os.process_cpu_count() or 1
