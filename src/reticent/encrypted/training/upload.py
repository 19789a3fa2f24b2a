"""The slots that a client encrypts for a group of shards, in the order that `Trainer` reads."""

from collections.abc import Iterator

import numpy as np

from reticent.encrypted.model.weights import Array
from reticent.encrypted.packing.layout import Layout, Values
from reticent.encrypted.training.packed.frozen import group_layout


def upload_slots(
    shard: Layout, width: int, frozen: bool, x: Array, mask: Array, targets: Array
) -> Iterator[Values]:
    """The frozen layers' mask, the embeddings, and then each shard's mask and any targets.

    The rows are dealt out to the shards in turn. `width` includes the zeros that pad the features.
    """
    shards = len(x) // shard.rows
    group = group_layout(shard, shards)
    if frozen:
        yield _in_all_lanes(group, mask)
    yield from (group.pack(x, block) for block in range(group.blocks(width)))
    for index in range(shards):
        yield _in_all_lanes(shard, mask[index::shards])
        yield from (np.repeat(column, shard.lanes) for column in targets[index::shards].T)


def _in_all_lanes(layout: Layout, mask: Array) -> Values:
    return layout.pack(mask[..., None].repeat(layout.lanes, axis=2), 0)
