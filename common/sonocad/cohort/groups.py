"""Groups of rows that no split may divide."""

from collections.abc import Hashable, Iterable, Sequence


def linked_groups(keys: Sequence[Iterable[Hashable]]) -> list[int]:
    """A number for each row, in order of first appearance. Rows that share a key, directly or not, share a number."""
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(range(len(keys)))
    firsts: dict[Hashable, int] = {}
    for row, own in enumerate(keys):
        for key in own:
            groups.merge(firsts.setdefault(key, row), row)
    numbers: dict[int, int] = {}
    return [numbers.setdefault(groups[row], len(numbers)) for row in range(len(keys))]
