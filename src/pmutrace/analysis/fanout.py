"""Do the same work on many traces, here or on a Dask cluster, and go on when one of them fails."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from pmutrace.errors import Error
from pmutrace.trace.formats import STANDARD_INPUT

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

_T = TypeVar("_T")
_CONNECT_SECONDS = 10
_WORKERLESS_SECONDS = 60


class Outcome(NamedTuple, Generic[_T]):
    trace: str
    value: _T | None
    error: str | None


def each(
    work: Callable[[str], _T], folders: Sequence[str], scheduler: str | None = None
) -> Iterator[Outcome[_T]]:
    """The outcome of `work` on each folder's absolute path, in the order given."""
    if scheduler is None:
        return (Outcome(folder, *_attempt(work, os.path.abspath(folder))) for folder in folders)
    if STANDARD_INPUT in folders:
        raise Error("a worker cannot read this command's input: save it as a file that the workers can reach")
    return _on_cluster(work, folders, scheduler.strip())


def _attempt(work: Callable[[str], _T], folder: str) -> tuple[_T | None, str | None]:
    try:
        return work(folder), None
    except (Error, OSError) as error:
        return None, str(error)
    except MemoryError:
        return None, "there is not enough memory to read it"


def _connect(scheduler: str) -> Any:
    remedy = "give the address that 'dask scheduler' prints, such as tcp://HOST:8786"
    # Given no address, Dask would start a cluster of its own.
    if not scheduler:
        raise Error(f"the scheduler's address is empty: {remedy}")
    try:
        from distributed import Client
    except ImportError:
        raise Error("--scheduler needs Dask: pip install 'pmutrace[cluster]'") from None
    try:
        return Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"cannot reach a Dask scheduler at {scheduler} ({error}): {remedy}") from None


def _on_cluster(work: Callable[[str], _T], folders: Sequence[str], scheduler: str) -> Iterator[Outcome[_T]]:
    with _connect(scheduler) as client:
        futures = [client.submit(_attempt, work, os.path.abspath(folder), pure=False) for folder in folders]
        for folder, future in zip(folders, futures, strict=True):
            outcome = Outcome(folder, *_result(client, future, scheduler))
            future.release()
            yield outcome


def _result(client: Any, future: Any, scheduler: str) -> tuple[Any, str | None]:
    """Dask runs a task again if its worker dies, and gives up on one that keeps killing them."""
    from concurrent.futures import CancelledError

    from distributed import KilledWorker

    had_workers = time.monotonic()
    try:
        while True:
            try:
                result: tuple[Any, str | None] = future.result(timeout=2)
                return result
            except TimeoutError:
                if client.nthreads():
                    had_workers = time.monotonic()
                elif time.monotonic() - had_workers > _WORKERLESS_SECONDS:
                    raise Error(f"the scheduler has no workers: start 'dask worker {scheduler}'") from None
    except KilledWorker:
        return None, "every worker that tried to read it died; see the workers' logs"
    except (CancelledError, OSError) as error:
        raise Error(f"lost the Dask scheduler at {scheduler} ({error}); run the command again") from None
    except (ImportError, RuntimeError) as error:
        raise Error(
            f"the cluster cannot run pmutrace ({error}); install this version on its scheduler and workers"
        ) from None
