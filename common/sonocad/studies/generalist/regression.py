"""Logistic regression that starts from an earlier model's logits, and moves from them only as the data demand."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax


def fit_update(
    logits: torch.Tensor, terms: torch.Tensor, targets: torch.Tensor, *, spread: np.ndarray, positive: int = 0
) -> torch.Tensor:
    """The most probable weights w for `logits + terms @ w`, under normal priors around 0.

    Args:
        logits: (cases, classes), the earlier model's.
        terms: (cases, classes, weights).
        targets: (cases, classes), each case's true probabilities.
        spread: the standard deviation of each weight's prior.
        positive: how many of the first weights may not fall below 0.
    """
    start, design, truth = (tensor.cpu().double().numpy() for tensor in (logits, terms, targets))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        fitted = log_softmax(start + design @ weights, axis=1)
        gradient = np.einsum("nc,ncw->w", np.exp(fitted) - truth, design) + weights / spread**2
        return ((weights / spread) ** 2).sum() / 2 - (truth * fitted).sum(), gradient

    bounds = [(0 if index < positive else None, None) for index in range(len(spread))]
    return torch.from_numpy(minimize(loss, np.zeros(len(spread)), jac=True, bounds=bounds).x).float()


def update_logistic(head: torch.nn.Module, rows: torch.Tensor, targets: torch.Tensor, *, spread: float) -> None:
    """Move a `Logistic` of two classes toward `targets`, the probabilities of the second.

    `spread` is the prior's standard deviation for the bias and for the weight of each standardised feature.
    """
    if len(rows) < 2:
        return
    mean, scale = rows.mean(0), rows.std(0) + 1e-6
    design = torch.column_stack([(rows - mean) / scale, torch.ones(len(rows))])
    terms, truth = torch.stack([0 * design, design], 1), torch.stack([1 - targets, targets], 1)
    change = fit_update(head(rows), terms, truth, spread=np.full(design.shape[1], spread))
    weights, bias = head.get_buffer("weights"), head.get_buffer("bias")
    weights[:, 1] += (change[:-1] / scale).to(weights)
    bias[1] += float(change[-1] - (mean / scale) @ change[:-1])
