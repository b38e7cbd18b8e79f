"""The little of a signature that a run keeps, to recognise copies of its training scans once they are gone."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from sonocad.audit.comparison import align
from sonocad.audit.landmarks import LANDMARK
from sonocad.audit.search import candidate_pairs
from sonocad.audit.signatures import Signature

_MOST_LANDMARKS = 96
_LEAST_SUPPORT = 8
_LEAST_COVERAGE = 0.24
_SURE_COVERAGE = 0.55


def sketch(signature: Signature) -> bytes:
    """The strongest landmarks of each size, at 12 bytes each. Grey levels and marks that were found are not in it."""
    landmarks = signature.landmarks
    _, first, size, counts = np.unique(
        landmarks["grid"], axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    rank = (np.arange(len(landmarks)) - first[size.ravel()]) / counts[size.ravel()]
    return landmarks[np.argsort(rank, kind="stable")[:_MOST_LANDMARKS]].tobytes()


def recognise(sketches: Sequence[bytes], signatures: Sequence[Signature | None]) -> set[int]:
    """The indices of the signatures that are copies of a sketched scan."""
    if not (sketches and any(signatures)):
        return set()
    landmarks = [np.frombuffer(own, LANDMARK) for own in sketches]
    landmarks += [signature.landmarks if signature else np.zeros(0, LANDMARK) for signature in signatures]
    matches = defaultdict(list)
    for known, new in candidate_pairs(landmarks, known=len(sketches)):
        # With no texture to correlate, only close codes tell a copy from like anatomy.
        alignment = align(landmarks[known], landmarks[new], most_bits=12)
        matches[new - len(sketches)].append((alignment.support, alignment.coverage) if alignment else (0, 0))
    return {index for index, own in matches.items() if _is_copy(own)}


def _is_copy(matches: Sequence[tuple[int, float]]) -> bool:
    support, coverage = max(matches)
    if support >= 2 * _LEAST_SUPPORT and coverage >= _SURE_COVERAGE:
        return True
    # An overlay that was not taken for a mark matches in part, but it does so in many scans.
    shared = min(matches)[0] if len(matches) > 2 else 0
    return support >= max(_LEAST_SUPPORT, 4 * shared) and coverage >= _LEAST_COVERAGE
