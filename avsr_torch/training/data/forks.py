"""Keeps a forked process from hanging, or from outliving the one that forked it."""

import gc
import multiprocessing
import os
import threading

# The parent's garbage may hold an FFmpeg filter, and freeing that waits forever for threads that were not forked.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=gc.freeze)


def end_with_parent() -> None:
    """A parent that gets SIGKILL can't stop its children, so they watch it."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
