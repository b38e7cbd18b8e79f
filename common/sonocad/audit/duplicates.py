"""Which scans are copies of one another, or neighbouring frames of one sweep. Pixels alone decide."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from sonocad.audit.comparison import align, tile_correlations
from sonocad.audit.search import candidate_pairs
from sonocad.audit.signatures import Signature
from sonocad.progress import Progress, silent

# The least median correlation, tiles of common tissue and agreeing landmarks. Unrelated ultrasound scans
# stay near 0.3, but MR slices of two heads reach 0.6, so only layered scans are taken for frames of a sweep.
_COPY = 0.75, 4, 6
_SWEEP = 0.4, 24, 8


def are_duplicates(first: Signature, second: Signature) -> bool:
    alignment = align(first.landmarks, second.landmarks)
    if alignment is None or alignment.support < _COPY[2]:
        return False
    tiles = tile_correlations(first.texture, second.texture, alignment)
    return any(
        len(tiles) >= count and alignment.support >= support and np.median(tiles) >= correlation
        for correlation, count, support in ((_COPY, _SWEEP) if first.layered and second.layered else (_COPY,))
    )


def find_duplicates(
    signatures: Sequence[Signature | None], digests: Sequence[str], *, progress: Progress = silent
) -> list[list[int]]:
    """Groups of indices, in order. Scans with the same digest of their pixels are duplicates even when blank."""
    groups = DisjointSet(range(len(signatures)))
    firsts: dict[str, int] = {}
    for index, digest in enumerate(digests):
        groups.merge(firsts.setdefault(digest, index) if digest else index, index)
    distinct = [
        (index, signature)
        for index, signature in enumerate(signatures)
        if signature and firsts.get(digests[index], index) == index
    ]
    pairs = candidate_pairs([signature.landmarks for _, signature in distinct])
    for done, pair in enumerate(pairs):
        progress(done / len(pairs), "looking for duplicates")
        (one, first), (other, second) = (distinct[end] for end in pair)
        if not groups.connected(one, other) and are_duplicates(first, second):
            groups.merge(one, other)
    return sorted(sorted(group) for group in groups.subsets() if len(group) > 1)
