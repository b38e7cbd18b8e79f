"""What a model's heads keep of single training cases."""

from collections.abc import Iterator

from torch import nn

from sonocad import heads

POOLED = (heads.Classifier, heads.Logistic, heads.Projection, heads.Reduction, heads.Selection)
"""Shared heads whose numbers all come from many cases at once. A study's own head says so with `pooled = True`."""


def per_case_numbers(model: nn.Module) -> Iterator[str]:
    """Give one sentence for each head that keeps numbers of single cases."""
    for path, head in model.named_modules():
        kept = _kept(head)
        if kept:
            yield f"`{path}` {kept}."


def _kept(head: nn.Module) -> str | None:
    pooled = isinstance(head, POOLED) or getattr(head, "pooled", False)
    if pooled or not any(buffer.numel() for buffer in head.buffers(recurse=False)):
        return None
    match head:
        case heads.SupportVectors():
            return (
                f"keeps the features of {len(head.vectors)} training cases as support vectors, with weights that "
                "give their classes away"
            )
        case heads.SpectralEmbedding():
            return f"keeps {head.points.shape[1]} features of each of {len(head.points)} training cases"
        case heads.KernelRidge():
            return (
                f"keeps {int(head.centres.any(1).sum())} cluster centres of the training scans' features. A small "
                "cluster's centre can be the features of one scan or one patient"
            )
        case heads.Forest():
            return "splits midway between two cases' feature values, and a leaf can hold the class of a single case"
        case heads.Scaler():
            return "keeps an offset and a scale for each feature, which under min-max scaling are two cases' values"
        case heads.Fitted():
            return "takes its size from the training data, and may keep numbers of single cases"
    return None
