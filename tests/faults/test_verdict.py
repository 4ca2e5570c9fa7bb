"""The verdict itself, which would otherwise be seen only to pass."""

import pytest

from faults.verdict import TIME_LIMIT, End, Run, breaches


@pytest.mark.parametrize(
    ("runs", "end", "complaint"),
    [
        ([Run("a"), Run("a")], End("a", "right"), "ran 2 times"),
        ([Run("a", attempt=1), Run("a", attempt=1)], End("a", "queue-unavailable"), "as attempt 1"),
        ([Run("a")], End("a", "unreachable"), "it did run"),
        ([], End("a", "right"), "it did not run"),
        ([Run("a")], End("a", "200"), "neither"),
        ([Run("a")], End("a", "may-have-run", seconds=TIME_LIMIT + 1), "too late"),
        ([Run("a", attempt=1)], End("a", "accepted"), "lost"),
        ([], End("a", "connection-lost"), "live gateway"),
    ],
)
def test_each_breach_is_found(runs, end, complaint):
    (found,) = breaches(runs, [end], unfinished={"a"})
    assert complaint in found
