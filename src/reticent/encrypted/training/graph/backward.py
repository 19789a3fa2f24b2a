"""Reverse-mode differentiation. No variant of the model has a backward pass of its own."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from reticent.encrypted.training.graph.nodes import (
    Node,
    Op,
    Pair,
    Shape,
    broadcast,
    linear,
    mix,
    only_first,
    ordered,
    over_tokens,
    pairwise,
    products,
    reduce,
    scale,
    total,
)

Share = Node | Pair  # of a gradient; products are put off, to be relinearised together


def gradients(seeds: Mapping[Node, Node], leaves: Sequence[Node]) -> list[Node]:
    """The gradient of each leaf, for each row, given those of the outputs in `seeds`."""
    nodes, moving = ordered(seeds), set(leaves)
    for node in nodes:
        if not moving.isdisjoint(node.inputs):
            moving.add(node)
    shares = defaultdict[Node, list[Share]](list, {node: [g] for node, g in seeds.items()})
    found = dict.fromkeys(leaves, leaves[0])
    for node in reversed(nodes):
        if node not in moving or node not in shares:
            continue
        gradient = _summed(shares.pop(node), node.shape)
        if node in found:
            found[node] = gradient
            continue
        for source, share in _shares(node, gradient):
            shares[source].append(share)
    return list(found.values())


def _summed(shares: Sequence[Share], shape: Shape) -> Node:
    terms, pairs = [], defaultdict[Shape, list[Pair]](list)
    for share in shares:
        if isinstance(share, tuple):
            pairs[broadcast(share)].append(share)
        else:
            terms.append(reduce(share, shape.heads) if share.shape > shape else share)
    terms += [products(*alike, shape=min(full, shape)) for full, alike in pairs.items()]
    return total(*terms, shape=shape)


def _shares(node: Node, g: Node) -> Iterator[tuple[Node, Share]]:
    """What each input gets of g. Shares that nothing reads are never computed."""
    a, b = node.inputs[0], node.inputs[-1]
    match node.op:
        case Op.SUM:
            for whole, x in zip(node.detail[0], node.inputs, strict=True):
                yield x, total((whole, g))
        case Op.SCALE:
            yield a, scale(g, node.detail)
        case Op.PRODUCTS:
            for index, x in enumerate(node.inputs):
                yield x, (g, node.inputs[index ^ 1])
        case Op.REDUCE:
            yield a, g
        case Op.CUSTOM:
            source, pull = node.detail
            yield source, pull(g)
        case Op.LINEAR:
            yield a, linear(node.detail.T, g)
        case Op.MATRIX:
            yield a, Node(Op.OUTER, (g, b), a.shape)
            yield b, Node(Op.MATRIX_BACK, (a, g), b.shape)
        case Op.EACH_TOKEN:
            yield a, over_tokens(g)
        case Op.OVER_TOKENS:
            yield a, g.each_token
        case Op.ONLY_FIRST:
            yield a, only_first(g)
        case Op.SCORES:
            yield a, mix(Op.MIX, g, b)
            yield b, mix(Op.MIX_BACK, g, a)
        case Op.DISTANCES:
            twice, narrow = total((2, g)), g.shape._replace(within=1)
            yield a, (a, reduce(twice, narrow.heads))
            yield a, total((-1, mix(Op.MIX, twice, b)))
            yield b, (b, Node(Op.KEY_SUMS, (twice,), narrow))
            yield b, total((-1, mix(Op.MIX_BACK, twice, a)))
        case Op.MIX:
            yield a, pairwise(Op.SCORES, g, b)
            yield b, mix(Op.MIX_BACK, a, g)
        case _:
            raise ValueError(f"{node.op} is not differentiated.")
