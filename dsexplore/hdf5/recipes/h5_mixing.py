from collections.abc import Iterator

import numpy as np


def _h5_block_groups(
    rows: np.ndarray, block_rows: int, seed: int, part: int = 0, parts: int = 1
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Blocks in random groups. For each group: where its blocks start, and for each of its rows in turn, the number
    of its block and its place in that block."""
    least_blocks = 17  # in a group; one of them may be the file's short last block
    is_wanted = np.zeros((int(rows.max(initial=0)) // block_rows + 1, block_rows), bool)
    for at in range(0, len(rows), 2**16):  # in pieces, as indexing widens the numbers
        is_wanted.reshape(-1)[rows[at : at + 2**16]] = True
    blocks = np.random.default_rng(seed).permutation(np.flatnonzero(is_wanted.any(axis=1)))
    chance = np.random.default_rng([seed, part + 1])
    for group in np.array_split(blocks, len(blocks) // least_blocks or 1)[part::parts]:
        # The blocks take turns to give a random row, so that each of them is in every batch.
        places = chance.permuted(np.tile(np.arange(block_rows)[:, None], len(group)), axis=0)
        numbers = np.broadcast_to(np.arange(len(group)), places.shape)
        is_taken = is_wanted[group, places]
        yield group * block_rows, numbers[is_taken], places[is_taken]
