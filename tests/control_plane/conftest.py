from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import pytest

from lab.mysql import MySQL
from lab.schemas import WORKER
from lab.stack import Stack

Counts = dict[str, float]


@pytest.fixture
def rows(stack: Stack) -> Iterator[Callable[[], AbstractContextManager[Counts]]]:
    """`with rows() as counts` gives how many the database read and sent for the worker."""

    if isinstance(stack.database, MySQL):
        statement = (
            "SELECT SUM(sum_rows_examined) + 0e0 AS rows_read, SUM(sum_rows_sent) AS rows_sent"
            " FROM performance_schema.events_statements_summary_by_user_by_event_name"
        )
    else:
        stack.database.query("SET GLOBAL userstat = 1")
        statement = "SELECT rows_read, rows_sent FROM information_schema.user_statistics"

    def so_far() -> Counts:
        return stack.database.query(f"{statement} WHERE user = %s", WORKER.name)[0]

    @contextmanager
    def counting() -> Iterator[Counts]:
        before = so_far()
        counts: Counts = {}
        yield counts
        counts |= {name: count - before[name] for name, count in so_far().items()}

    # The rows that InnoDB rejects by itself would go uncounted.
    stack.database.query("SET GLOBAL optimizer_switch = 'index_condition_pushdown=off'")
    yield counting
    stack.database.query("SET GLOBAL optimizer_switch = 'default'")
