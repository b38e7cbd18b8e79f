"""Block matching: the nearest blocks to a reference block, among 40 x 40 displacements.

The displacements are cut into 5 x 5 tiles of 8 x 8, so that one block operation serves 64 candidates. A distance is a
sum over 8 columns, and those that a reference block shares with its left neighbour are kept. Images come with a
margin of infinity, which rules out the candidates beyond the edge without a test.
"""

import numpy as np

from sonocad.denoising.blocks import AREA, SIDE, at_most, bit_count, cut, full, get, minimum, put
from sonocad.denoising.compiling import helper

ACROSS = 5
TILES = ACROSS * ACROSS
REACH = ACROSS * SIDE // 2
"""Displacements run from -REACH to REACH - 1."""


def with_margin(image: np.ndarray) -> np.ndarray:
    return np.pad(image, REACH, constant_values=np.inf)


@helper
def compare_column(image: np.ndarray, top: int, column: int, columns: np.ndarray) -> None:
    """The squared differences of 8 pixels of a column at every displacement. `columns` keeps the last 8 columns'."""
    for tile in range(TILES):
        y, x = top - REACH + tile // ACROSS * SIDE, column - REACH + tile % ACROSS * SIDE
        squares = full(0)
        for row in range(SIDE):
            difference = cut(image, y + row, x) - image[top + row, column]
            squares = squares + difference * difference
        put(columns, tile * SIDE + column % SIDE, squares)


@helper
def find_group(
    columns: np.ndarray, top: int, left: int, limit: float, distances: np.ndarray, best: np.ndarray, places: np.ndarray
) -> int:
    """Fill `places` with the corners of the nearest blocks within `limit`, the reference block first.

    Returns how many to use, a power of two. `distances` (TILES + 1 blocks) and `best` are scratch space.
    """
    most = len(places)
    least = full(np.inf)
    for tile in range(TILES):
        distance = get(columns, tile * SIDE)
        for column in range(1, SIDE):
            distance = distance + get(columns, tile * SIDE + column)
        put(distances, tile, distance)
        least = minimum(least, distance)

    # `least` holds 64 different candidates. A distance that `most` of them meet rules out nearly all the others.
    put(distances, TILES, least)
    bound = np.float32(limit)
    for lane in range(AREA):
        value = distances[TILES, lane // SIDE, lane % SIDE]
        bound = min(bound, value if bit_count(at_most(least, full(value))) >= most else np.float32(np.inf))

    best[0], places[0, 0], places[0, 1] = -1, top, left
    count = 1
    for turn in range(TILES):
        tile = (turn + TILES // 2) % TILES  # The middle comes first, so that ties go to nearby blocks.
        lanes = at_most(get(distances, tile), full(bound))
        while lanes:
            lane = bit_count(~lanes & (lanes - 1))  # The lowest bit that is set.
            lanes &= lanes - 1
            value = distances[tile, lane // SIDE, lane % SIDE]
            y = top - REACH + tile // ACROSS * SIDE + lane // SIDE
            x = left - REACH + tile % ACROSS * SIDE + lane % SIDE
            if (y == top and x == left) or (count == most and value >= best[most - 1]):
                continue
            count = min(count + 1, most)
            rank = count - 1
            while best[rank - 1] > value:
                best[rank], places[rank, 0], places[rank, 1] = best[rank - 1], places[rank - 1, 0], places[rank - 1, 1]
                rank -= 1
            best[rank], places[rank, 0], places[rank, 1] = value, y, x
        if count == most and best[most - 1] == 0:  # A blank area, where every candidate ties.
            break
    while count & (count - 1):
        count &= count - 1
    return count
