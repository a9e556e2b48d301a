"""Signal handling and process exit, with cleanup, whatever the worker threads are doing."""

import atexit
import os
import signal
import sys
import time
from contextlib import suppress
from threading import Lock, Thread
from typing import NoReturn
lazy import glob
lazy import socket
lazy from pathlib import Path

from whobenefits.cli.messages import print_notice
from whobenefits.notices import InputError

_UNWIND_TIMEOUT_SECONDS = 1.0
_exit_lock = Lock()
_output_paths: set[Path] = set()


def install_signal_handlers() -> list[int]:
    """Make SIGINT, SIGTERM and SIGHUP unwind the stack. The returned list records each signal."""
    received_signals: list[int] = []

    def handle_signal(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        if len(received_signals) == 1:  # a second exception would interrupt the cleanup
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, handle_signal)
    signal.signal(signal.SIGTERM, handle_signal)
    # Windows has no SIGHUP, and under nohup it must stay ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, handle_signal)
    return received_signals


def start_signal_watchdog() -> None:
    """Exit from a thread if a signal has not unwound the stack within the timeout.

    Python runs no signal handler during a long call into DuckDB, but it writes to the wakeup fd.
    """
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno())

    def wait_for_signal() -> None:
        with reader, writer:
            signal_number = reader.recv(1)[0]
            time.sleep(_UNWIND_TIMEOUT_SECONDS)
            # Closing a busy database raises an error, but its directory is still removed.
            sys.excepthook = lambda *_: None
            _remove_unfinished_outputs()
            exit_on_signal(signal_number)

    Thread(target=wait_for_signal, daemon=True).start()


def register_output(path: Path) -> None:
    _output_paths.add(path)


def _remove_unfinished_outputs() -> None:
    """Remove the temporary files that `write_atomically` removes when the stack unwinds."""
    for path in _output_paths:
        for temporary_path in path.parent.glob(
            f".{'[0-9a-f]' * 12}-{glob.escape(path.name[-100:])}"
        ):
            temporary_path.unlink(missing_ok=True)


def exit_on_signal(signal_number: int) -> NoReturn:
    exit_process(128 + signal_number, "Interrupted.")


def exit_process(status: int, message: str | None = None) -> NoReturn:
    """Remove temporary files, then exit without waiting for worker threads to finish a fit."""
    with _exit_lock:
        atexit._run_exitfuncs()
        with suppress(OSError, InputError):
            if message:
                print_notice(message)
            print(end="", flush=True)
        os._exit(status)
