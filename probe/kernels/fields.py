"""Receptive fields of Atari frames. Most repeat within a batch, and each distinct one is computed once."""

import numpy as np

from probe.kernels import inlined, kernel

_MIXER = np.uint64(0x9E3779B97F4A7C15)


@kernel
def pack_frames(frames: np.ndarray, grid: np.ndarray) -> None:
    """From (n, 4, pixels) bytes to (n, pixels) words, each holding one pixel of the four frames."""
    for n in range(len(frames)):
        first, second, third, fourth, words = frames[n, 0], frames[n, 1], frames[n, 2], frames[n, 3], grid[n]
        for at in range(len(words)):
            words[at] = first[at] | second[at] << 8 | third[at] << 16 | np.uint32(fourth[at]) << 24


@inlined
def _mark_changes(grid: np.ndarray, n: int, top: int, size: int, changed: np.ndarray) -> None:
    """The columns in which `size` rows of grid n differ from those of the grid before."""
    for x in range(len(changed)):
        changed[x] = n == 0
    for y in range(top, top + size):
        now, before = grid[n, y], grid[max(n - 1, 0), y]
        for x in range(len(changed)):
            changed[x] |= now[x] ^ before[x]


@inlined
def _copy_field(cells: np.ndarray, top: int, left: int, size: int, field: np.ndarray) -> np.uint64:
    """Returns its hash."""
    mixed = np.uint64(0)
    for y in range(size):
        row = np.uint64(0)
        for x in range(size):
            cell = field[np.uint64(y * size + x)] = cells[np.uint64(top + y), np.uint64(left + x)]
            row = (row << np.uint64(7)) + row + np.uint64(cell)
        mixed = (mixed + row) * _MIXER
    return mixed >> np.uint64(32)


@inlined
def _earlier_or_itself(fields: np.ndarray, newest: int, mixed: np.uint64, table: np.ndarray) -> int:
    place = mixed & np.uint64(len(table) - 1)
    while table[place] >= 0:
        earlier, field, difference = fields[table[place]], fields[newest], 0
        for at in range(len(field)):
            difference |= earlier[at] ^ field[at]
        if not difference:
            return table[place]
        place = (place + np.uint64(1)) & np.uint64(len(table) - 1)
    table[place] = newest
    return newest


@kernel
def number_fields(
    grid: np.ndarray,
    size: int,
    stride: int,
    numbers: np.ndarray,
    fields: np.ndarray,
    table: np.ndarray,
    changed: np.ndarray,
) -> int:
    """List the distinct `size` × `size` windows of `grid` in `fields`, and return their count.

    `numbers` (n, height, width) gets each window's place in that list. `table`, a hash table of −1 whose
    length is a power of two above the number of windows, and `changed`, one row long, are scratch space.
    """
    count = 0
    for n in range(numbers.shape[0]):
        for y in range(numbers.shape[1]):
            _mark_changes(grid, n, y * stride, size, changed)
            for x in range(numbers.shape[2]):
                differs = 0
                for column in range(size):
                    differs |= changed[np.uint64(x * stride + column)]
                if differs:
                    mixed = _copy_field(grid[n], y * stride, x * stride, size, fields[count])
                    number = numbers[n, y, x] = _earlier_or_itself(fields, count, mixed, table)
                    count += number == count
                else:
                    numbers[n, y, x] = numbers[n - 1, y, x]
    return count
