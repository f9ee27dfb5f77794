"""Nova's NUMA search, held to its own check of single cells.

The search remembers the pairs of cells that it has tried, and can hand one pair another's result.
That is a listed departure: novasched takes the first assignment that has room, or refuses.
"""

import itertools
from collections.abc import Callable
from typing import Any
from unittest import mock

from nova import exception
from nova.virt import hardware


def rechecked(fitted: Any, asked: Any, host: Any, limits: Any) -> Any:
    """`asked`, fitted afresh to the host cells that the search chose, if they have the room."""
    by_id = {cell.id: cell for cell in host.cells}
    for index, (cell, placed) in enumerate(zip(asked.cells, fitted.cells, strict=True)):
        cell.pagesize = placed.pagesize
        reserved = int(index == 0 and asked.emulator_threads_isolated)
        try:
            if hardware._numa_fit_instance_cell(by_id[placed.id], cell, limits, reserved) is None:
                return None
        except exception.MemoryPageSizeNotSupported:
            return None
    return asked


def first_with_room(search: Callable[[], Any]) -> Any:
    """Makes `search` try one permutation per call, so that it remembers nothing."""
    permutations = itertools.permutations
    orders: list[tuple[Any, ...]] = []

    def record(cells: list[Any], count: int) -> list[Any]:
        orders.extend(permutations(cells, count))
        return []

    with mock.patch.object(itertools, "permutations", record):
        search()
    for order in orders:
        with mock.patch.object(itertools, "permutations", return_value=[order]):
            if fitted := search():
                return fitted
    return None
