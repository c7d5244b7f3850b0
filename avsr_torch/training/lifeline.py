"""Keeps a forked process from outliving the one that forked it."""

import multiprocessing
import os
import threading


def end_with_parent() -> None:
    """A parent that gets SIGKILL can't stop its children, so they watch it."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
