"""Moves weights into shared memory, where the daemon sees every write to them.

A storage keeps its identity and only changes its address, so tied weights and views follow it.
What has only the old address would not: a NumPy array, a DLPack tensor or another process. A
storage that any of those may reach stays where it is.
"""

from __future__ import annotations

import collections
import ctypes
import functools
import gc
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor, UntypedStorage

from . import _arena
from ._arena import Arena, Block, aligned, blocks

_FIRST_POOL_BYTES, _LARGEST_POOL_BYTES = 1 << 20, 1 << 26
_ARENAS_PER_DOUBLING = 16

_pool: weakref.ref[Arena] | None = None


def block_of(tensor: Tensor) -> Block | None:
    return blocks.get(tensor.untyped_storage().data_ptr())


def new_blocks(sizes: Sequence[int]) -> Iterable[Block]:
    """With the link's lock held. Arenas grow with their number, which keeps that low."""
    global _pool
    total = sum(map(aligned, sizes))
    arena = _pool and _pool()
    if not arena or arena.room < total:
        doublings = _arena.count() // _ARENAS_PER_DOUBLING
        arena = Arena(max(total, min(_FIRST_POOL_BYTES << doublings, _LARGEST_POOL_BYTES)))
        _pool = weakref.ref(arena)
    return map(arena.take, sizes)


def move(weights: Sequence[Tensor], *, holds: int, search: bool) -> bool:
    """Moves those that it safely can, and says if there were any. With the link's lock held.

    The caller's own C++ frames have `holds` references to each. A storage that has other users is
    moved only after a `search` of the whole heap for them.
    """
    outside = {w.untyped_storage(): w for w in weights if block_of(w) is None}
    borrowed = [storage for storage, weight in outside.items() if not _owns_memory(weight)]
    staying = {*borrowed} - _read_from_files(borrowed)
    doubtful = {
        storage
        for storage, weight in outside.items()
        if storage not in staying and (_users(storage) > 1 or _is_held(weight, holds))
    }
    if doubtful:
        staying |= (
            _exported(doubtful, dict.fromkeys(map(id, weights), holds)) if search else doubtful
        )
    moving = [storage for storage in outside if storage not in staying]
    if moving:
        for storage, block in zip(moving, new_blocks([s.nbytes() for s in moving]), strict=True):
            ctypes.memmove(block.address, storage.data_ptr(), storage.nbytes())
            storage._swap_data_ptr_(torch.frombuffer(block, dtype=torch.uint8).untyped_storage())
    return bool(moving)


@functools.cache
def holds_of_autograd() -> int:
    """How many references an autograd.Function has to each argument. Versions of PyTorch differ."""

    class Probe(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(_: object, anchor: Tensor, tensor: Tensor) -> int:
            return int(tensor._use_count()) - 1

    with torch.inference_mode(False):
        return int(Probe.apply(torch.zeros(1, requires_grad=True), torch.zeros(1)))


def _users(storage: UntypedStorage) -> int:
    """How many tensors have it."""
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1


def _is_held(tensor: Tensor, explained: int) -> bool:
    """By C++, as a tensor is that DLPack has exported. That refuses one that needs a gradient."""
    return not tensor.requires_grad and tensor._use_count() > 1 + explained


def _owns_memory(tensor: Tensor) -> bool:
    """Whether PyTorch's allocator gave it. Only then can it be cloned lazily."""
    if tensor.untyped_storage().resizable():
        return not tensor.is_shared()
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    tensor.data_ptr()  # the clone is gone, so this ends copy-on-write with no copy
    return True


def _read_from_files(storages: Sequence[UntypedStorage]) -> set[UntypedStorage]:
    """Those in private mappings of files, which is how checkpoints are loaded."""
    found: set[UntypedStorage] = set()
    addresses = {storage: storage.data_ptr() for storage in storages}
    for line in Path("/proc/self/maps").read_bytes().splitlines() if storages else ():
        span, rights, _, _, inode, *_ = line.split()
        if rights == b"rw-p" and int(inode):
            start, end = (int(number, 16) for number in span.split(b"-"))
            found |= {storage for storage, at in addresses.items() if start <= at < end}
    return found


def _exported(storages: set[UntypedStorage], holds: dict[int, int]) -> set[UntypedStorage]:
    """Those with a user that is not plainly a tensor in Python. `holds` has the weights, by id."""
    objects = gc.get_objects()
    users: dict[UntypedStorage, list[Tensor]] = {storage: [] for storage in storages}
    for each in objects:
        if type(each) in (Tensor, torch.nn.Parameter) and torch._C._has_storage(each):
            users.get(each.untyped_storage(), []).append(each)
    # NumPy marks a storage as not resizable, and hides its array's tensor from the collector.
    hidden = {id(t) for s in storages if not s.resizable() for t in users[s]} - holds.keys()
    if hidden:
        hidden.difference_update(map(id, gc.get_referents(*objects)))
    exported = set()
    for storage, tensors in users.items():
        views = collections.Counter(id(tensor._base) for tensor in tensors)
        if len(tensors) < _users(storage) or any(
            (id(t) in hidden and not views[id(t)])
            or _is_held(t, views[id(t)] + holds.get(id(t), 0))
            for t in tensors
        ):
            exported.add(storage)
    return exported
