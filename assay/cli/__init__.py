"""The `assay` command. Each subcommand is a thin shell over a public function, imported when it is needed."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack

from assay.cli.arguments import parse_arguments
from assay.errors import AssayError
from assay.text import one_line

_COULD_NOT = 2
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """0 when nothing is bad, 1 for a bad status or a regression, and 2 when the job could not be done."""
    arguments = parse_arguments(argv)
    # Results hold no cycles, and Python would go through all of them time and again to look for some.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Importing numpy starts a thread a core, each of which spins for a while and then has nothing to do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A scheduler stops a job with SIGTERM, which deserves the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if "PREFECT_LOGGING_LEVEL" not in os.environ:
        # Prefect's notes would tear the progress bar. Its API still gets them.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "WARNING")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # A name that the terminal cannot encode must not end the run.
            stream.reconfigure(errors="backslashreplace")
    try:
        with ExitStack() as stack:
            if arguments.verbose:
                from assay.log import to_stderr  # The quick commands do without `logging`.

                stack.enter_context(to_stderr())
            is_bad: bool = arguments.run_command(arguments)
        sys.stdout.flush()
    except AssayError as error:
        return _stop(str(error), _COULD_NOT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _COULD_NOT
    except OSError as error:
        cause = error.strerror or str(error) or type(error).__name__
        return _stop(f"{error.filename or 'The system reports'}: {cause}.", _COULD_NOT)
    except KeyboardInterrupt:
        return _stop("Stopped.", _INTERRUPTED)
    except Exception:
        # Python's own exit code for a crash is 1, which would read as a verdict on the models.
        sys.excepthook(*sys.exc_info())
        return _stop("This is a fault in Assay. Please report it with the lines above.", _COULD_NOT)
    return int(is_bad)


def _stop(message: str, code: int) -> int:
    print(f"assay: {one_line(message)}", file=sys.stderr)
    return code
