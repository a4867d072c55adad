"""Usage: stopwatch.py LIMIT COMMAND... Prints the command's seconds and peak megabytes.

A child's peak memory starts at its parent's, so this small process stands between a benchmark and a command.
"""

import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress


def main(limit, *command):
    started = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)
    try:
        status = child.wait(float(limit))
    except subprocess.TimeoutExpired:
        sys.exit(f"\nstopped at the limit of {limit} s")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)  # with any workers that it started
    per_megabyte = 1e6 if sys.platform == "darwin" else 1e3
    print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / per_megabyte)
    sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
