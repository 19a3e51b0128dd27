"""A hash table from 32-bit feature keys to row indices of a weight or embedding matrix."""

from __future__ import annotations

import numpy as np

from wenlei.utils.parallel import kernel
from wenlei.utils.prefetch import prefetch

MISSING = -1
_INITIAL_CAPACITY = 1024
#: The slot of the key this many positions ahead is prefetched.
_PREFETCH_DISTANCE = 24
#: The low bits of an n-gram's key identify its feature family, so they are not uniformly distributed.
_FAMILY_BITS = 3


class HashIndex:
    """Assigns consecutive indices to distinct uint32 keys, in the order of their first occurrence."""

    def __init__(self, keys: np.ndarray | None = None) -> None:
        # Open addressing with linear probing. A slot is (key, index + 1), so 0 means empty.
        self._slots = np.zeros((_INITIAL_CAPACITY, 2), np.uint32)
        self._size = 0
        if keys is not None:
            self.add(keys)

    def __len__(self) -> int:
        return self._size

    @property
    def keys(self) -> np.ndarray:
        """The keys in index order."""
        return _collect_keys(self._slots, self._size)

    def add(self, keys: np.ndarray) -> np.ndarray:
        """Insert the new keys, and return the index of each of ``keys``."""
        min_capacity = 2 * (self._size + len(keys))  # Keeps the load factor at or below 0.5.
        if min_capacity > len(self._slots):
            existing_keys = self.keys
            self._slots = np.zeros((1 << min_capacity.bit_length(), 2), np.uint32)
            _insert_keys(self._slots, 0, existing_keys)
        indices, self._size = _insert_keys(self._slots, self._size, keys)
        return indices

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Return the index of each of ``keys``, or ``MISSING``."""
        return _find_indices(self._slots, keys)


@kernel
def _get_initial_slot(slots: np.ndarray, key: np.uint32) -> int:
    return int((key >> _FAMILY_BITS) & (len(slots) - 1))


@kernel
def _find_slot(slots: np.ndarray, key: np.uint32) -> int:
    """Return the slot that holds ``key``, or the empty slot where it belongs."""
    slot_mask = len(slots) - 1
    slot = _get_initial_slot(slots, key)
    while slots[slot, 1] and slots[slot, 0] != key:
        slot = (slot + 1) & slot_mask
    return int(slot)


@kernel
def _insert_keys(slots: np.ndarray, size: int, keys: np.ndarray) -> tuple[np.ndarray, int]:
    indices = np.empty(len(keys), np.int32)
    for position, key in enumerate(keys):
        prefetch(slots, _get_initial_slot(slots, keys[min(position + _PREFETCH_DISTANCE, len(keys) - 1)]))
        slot = _find_slot(slots, key)
        if not slots[slot, 1]:
            size += 1
            slots[slot, 0], slots[slot, 1] = key, size
        indices[position] = slots[slot, 1] - 1
    return indices, size


@kernel
def _find_indices(slots: np.ndarray, keys: np.ndarray) -> np.ndarray:
    indices = np.empty(len(keys), np.int32)
    for position, key in enumerate(keys):
        prefetch(slots, _get_initial_slot(slots, keys[min(position + _PREFETCH_DISTANCE, len(keys) - 1)]))
        indices[position] = np.int64(slots[_find_slot(slots, key), 1]) - 1
    return indices


@kernel
def _collect_keys(slots: np.ndarray, size: int) -> np.ndarray:
    keys = np.empty(size + 1, np.uint32)  # Empty slots write to element 0, which avoids a branch.
    for slot in range(len(slots)):
        keys[slots[slot, 1]] = slots[slot, 0]
    return keys[1:]
