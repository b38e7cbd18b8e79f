"""The few pairs of scans that are worth comparing, found in a time that grows with the cohort and not its square."""

from collections.abc import Sequence

import numpy as np

from sonocad.audit.landmarks import differing_bits

_ORDERS = 32
_NEIGHBOURS = 12
_MOST_BITS = 13
_PARTNERS = 4


def candidate_pairs(landmarks: Sequence[np.ndarray], *, known: int = 0) -> list[tuple[int, int]]:
    """For each scan, the others with which most of its landmarks agree, in code and in displacement.

    Codes are sorted by their bits in several shuffled orders, and each is compared with its next neighbours
    (Charikar 2002). What many scans share, such as a logo, thus spreads its votes thinly.

    Args:
        known: If given, pair each scan after the first so many with those first ones only.

    Returns:
        Indices, the lower one first, from the likeliest pair down.
    """
    owner = np.repeat(np.arange(len(landmarks)), [len(own) for own in landmarks])
    if not len(owner):
        return []
    every = np.concatenate(landmarks)
    first, second = _alike(every["code"], owner >= known if known else owner)
    pair = owner[first] * len(landmarks) + owner[second]
    # Between a scan and its copy, near landmarks move alike. Two staggered grids keep a cluster from being cut.
    moved = every["place"][first].astype(int) - every["place"][second] + 256
    pairs, which = np.unique(pair, return_inverse=True)
    votes = np.zeros(len(pairs), int)
    for offset in (0, 16):
        cells, counts = np.unique(which * 1024 + (moved + offset) // 32 @ (32, 1), return_counts=True)
        np.maximum.at(votes, cells // 1024, counts)
    ranked = np.argsort(-votes, kind="stable")
    ends = np.stack(np.divmod(pairs[ranked[votes[ranked] > 1]], len(landmarks)), axis=1)
    order = np.argsort(ends.ravel(), kind="stable")
    scans = ends.ravel()[order]
    among_best = (np.arange(len(scans)) - np.searchsorted(scans, scans) < _PARTNERS) & (scans >= known)
    return [(one, other) for one, other in ends[np.unique(order[among_best] // 2)].tolist()]


def _alike(codes: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of near codes whose `side` differs, the lower one first."""
    rng = np.random.default_rng(0)
    octets = np.ascontiguousarray(np.ascontiguousarray(codes).view(np.uint8).reshape(-1, 8).T)
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.uint64)
    found = np.zeros(0, np.int64)
    for _ in range(_ORDERS):
        # Half of the bits make the key, and the index rides below them: a plain sort is several times faster.
        worth = np.uint64(1) << rng.permutation(64).astype(np.uint64)
        keys = np.arange(len(codes), dtype=np.uint64)
        for octet, values in zip(octets, (worth >> np.uint64(32) << np.uint64(32)).reshape(8, 8), strict=True):
            keys |= (bits @ values)[octet]
        order = (np.sort(keys) & np.uint64(2**32 - 1)).astype(np.int64)
        ordered, new = codes[order], [found]
        for step in range(1, _NEIGHBOURS + 1):
            near = np.flatnonzero(differing_bits(ordered[:-step], ordered[step:]) <= _MOST_BITS)
            one, other = order[near], order[near + step]
            new.append((np.minimum(one, other) * len(codes) + np.maximum(one, other))[side[one] != side[other]])
        found = np.sort(np.concatenate(new))
        found = found[np.diff(found, prepend=-1) > 0]
    return np.divmod(found, len(codes))
