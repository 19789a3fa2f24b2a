"""The change of the weights, regressed on the records' gradients."""

import torch
from torch import Tensor

RIDGE = 0.1


def damped(moments: Tensor, damping: float) -> Tensor:
    """Scaled to a mean diagonal of one, plus `damping` on the diagonal."""
    scaled = moments / moments.diagonal().mean().clamp(min=1e-30)
    scaled.diagonal().add_(damping)
    return scaled


def t_statistics(gram: Tensor, matches: Tensor) -> Tensor:
    """From the gradients' products with each other and with the change. No gradient gives NaN."""
    inverse = torch.linalg.inv(damped(gram, RIDGE))
    scores = inverse @ matches / (inverse.diagonal() * gram.diagonal().mean()).sqrt()
    return scores.where(gram.diagonal() > 0, torch.nan)
