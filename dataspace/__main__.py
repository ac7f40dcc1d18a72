"""Sets up the process for the command line, and runs it."""

import gc
import signal
import sys

from .util.signals import on_termination


def main() -> None:
    # Imports and runs make many objects with few cycles, which the collector would scan over and
    # over. So the threshold is raised before the command line is imported.
    gc.set_threshold(3_000_000, 20, 20)
    from .cli.main import invoke

    gc.freeze()
    sys.set_int_max_str_digits(0)
    on_termination(_interrupt)
    status = invoke(sys.argv[1:])
    gc.freeze()  # This spares the collector from taking the graph apart at exit.
    sys.exit(status)


def _interrupt(*_: object) -> None:
    """Raise KeyboardInterrupt, and let a second Ctrl-C end the process at once.

    The orphan reaper then cleans up after the execs.
    """
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    raise KeyboardInterrupt


if __name__ == "__main__":
    main()
