"""The loop that answers the tests. See ../README.md."""

import sys
from collections.abc import Callable


def answer(*actions: Callable[..., object]) -> None:
    """Runs the action that each line of the standard input names."""
    by_name = {action.__name__: action for action in actions}
    for line in sys.stdin:
        name, *arguments = line.split()
        try:
            print("ok", by_name[name](*arguments), flush=True)
        except Exception as error:
            print("error", repr(error), flush=True)
