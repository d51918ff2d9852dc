"""Note the addresses that samples hit, while their binaries are still at hand."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pmutrace.sampling.processes import Processes
from pmutrace.symbols import modules, stored
from pmutrace.symbols.mappings import KERNEL_PID
from pmutrace.symbols.resolver import Resolver


class Hits:
    def __init__(self, processes: Processes) -> None:
        # The times for which each (pid, address) is noted. native/samples calls `note` for any other.
        self.noted: dict[tuple[int, int], tuple[int, int]] = {}
        self._addresses: dict[int, set[int]] = {}
        self._processes = processes
        processes.spaces.map(KERNEL_PID, 0, modules.running_kernel())
        self._resolver = Resolver(processes.spaces, modules.LiveModules())

    def note(self, pid: int, address: int, time: int) -> None:
        self._processes.learn(pid)
        since, until = self._resolver.note(pid, address, time)
        self.noted[pid, address] = (max(since, 0), until)
        self._addresses.setdefault(pid, set()).add(address)

    def expire(self, pids: Iterable[int]) -> None:
        """These processes have other mappings now."""
        for pid in pids:
            for address in self._addresses.pop(pid, ()):
                del self.noted[pid, address]

    def store(self, folder: str, clock_offset: int, host_ids: Sequence[int] = ()) -> None:
        """`host_ids` gives the pids that the samples were written with, if those are not ours."""
        symbols = self._resolver.symbols(clock_offset)
        if host_ids:
            places = {
                (host_ids[pid] if pid < len(host_ids) else pid, address): history
                for (pid, address), history in symbols.places.items()
            }
            symbols = stored.Symbols(places, symbols.labels)
        stored.store(folder, symbols)

    def close(self) -> None:
        self._resolver.close()
