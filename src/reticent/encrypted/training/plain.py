"""A graph on torch tensors of shape (rows, tokens, heads, within): the same polynomials."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, assert_never

import numpy as np
import torch
from torch import Tensor

from reticent.encrypted.training.graph.nodes import Node, Op, Shape, ordered


class Plain:
    """`weights` lie one after another in the stored vector."""

    def __init__(self, weights: Sequence[Node], dtype: torch.dtype = torch.float32) -> None:
        self.dtype = dtype
        ends = np.cumsum([w.shape.features for w in weights]).tolist()
        self.places = {
            w: slice(n - w.shape.features, n) for w, n in zip(weights, ends, strict=True)
        }
        self.initial = self._tensor(
            np.concatenate([[], *(w.detail.initial.ravel() for w in weights)])
        )
        self._constants: dict[Node, Tensor] = {}

    def run(
        self,
        outputs: Sequence[Node],
        known: Mapping[Node, Tensor],
        factors: Mapping[str, float] | None = None,
    ) -> list[Tensor]:
        values, self._factors = dict(known), factors or {}
        self._tokens = max((v.shape[1] for n, v in known.items() if n.shape.tokens), default=1)
        for node in ordered(outputs, known):
            values[node] = self._compute(node, [values[source] for source in node.inputs])
        return [values[node] for node in outputs]

    def _compute(self, node: Node, inputs: list[Tensor]) -> Tensor:
        a, b, shape = inputs[0], inputs[-1], node.shape
        match node.op:
            case Op.SUM:
                return self._sum(node, inputs)
            case Op.SCALE:
                return a * self._factors.get(node.detail, node.detail)
            case Op.PRODUCTS:
                return _reduced(reduce(torch.add, map(torch.mul, inputs[::2], inputs[1::2])), shape)
            case Op.REDUCE:
                return _reduced(a, shape)
            case Op.POLYNOMIAL:
                return node.detail.plain(a)
            case Op.CUSTOM | Op.TALLY:
                return a
            case Op.LINEAR:
                return _by_head(a.flatten(2) @ self._constant(node, node.detail).T, shape)
            case Op.MATRIX:
                return _by_head(b.flatten(2) @ a.T, shape)
            case Op.MATRIX_BACK:
                return _by_head(b.flatten(2) @ a, shape)
            case Op.OUTER:
                return (a.flatten(2).flatten(0, 1).T @ b.flatten(2).flatten(0, 1))[None]
            case Op.EACH_TOKEN:
                return a.expand(-1, self._tokens, -1, -1)
            case Op.OVER_TOKENS:
                return a.sum(1, keepdim=True)
            case Op.ONLY_FIRST:
                return a * (torch.arange(self._tokens) == 0)[:, None, None]
            case Op.SCORES:
                return torch.einsum("rihf,rjhf->rihj", a, b)
            case Op.DISTANCES:
                norms = a.square().sum(3, keepdim=True) + _by_key(b.square().sum(3, keepdim=True))
                return norms.sub(torch.einsum("rihf,rjhf->rihj", a, b), alpha=2)
            case Op.MIX:
                return torch.einsum("rihj,rjhf->rihf", a, b)
            case Op.MIX_BACK:
                return torch.einsum("rihj,rihf->rjhf", a, b)
            case Op.BY_KEY:
                return _by_key(a)
            case Op.KEY_SUMS:
                return _by_key(a.sum(1, keepdim=True))
            case Op.UNPACK:
                weight = node.detail.gain * a[self.places[node]].view(shape[1:])
                base = node.detail.base
                return weight[None, None] if base is None else weight + self._constant(node, base)
            case Op.PACK:
                parts = zip(inputs, node.detail.values(), strict=True)
                return torch.cat([gain * part.sum(0).flatten() for part, gain in parts])
            case Op.STACK:
                return torch.cat(inputs)
            case Op.HALF:
                return a.chunk(2)[node.detail]
            case Op.INPUT:
                raise ValueError("An input is not computed.")
            case _:
                assert_never(node.op)

    def _sum(self, node: Node, inputs: list[Tensor]) -> Tensor:
        (wholes, plus), shape = node.detail, node.shape
        terms = (x if whole == 1 else whole * x for whole, x in zip(wholes, inputs, strict=True))
        result = reduce(torch.add, terms)
        if plus is not None:
            result = result + (
                self._constant(node, plus).view(shape[1:]) if np.ndim(plus) else plus
            )
        if all(source.shape != shape for source in node.inputs):
            return result.expand(-1, -1, *shape[1:])
        return result

    def _constant(self, node: Node, array: Any) -> Tensor:
        if node not in self._constants:
            self._constants[node] = self._tensor(array)
        return self._constants[node]

    def _tensor(self, array: Any) -> Tensor:
        return torch.tensor(array, dtype=self.dtype)


def _reduced(a: Tensor, shape: Shape) -> Tensor:
    if a.ndim < 4 or shape.within > 1 or a.shape[2:] == shape[1:]:
        return a
    return a.sum(3 if shape.heads > 1 else (2, 3), keepdim=True)


def _by_head(a: Tensor, shape: Shape) -> Tensor:
    return a.unflatten(2, shape[1:])


def _by_key(a: Tensor) -> Tensor:
    return a.transpose(1, 3)
