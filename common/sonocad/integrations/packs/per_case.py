"""What a model's heads keep of single training cases."""

from collections.abc import Iterator

from torch import nn

from sonocad import heads
from sonocad.studies.breast.model import BreastHead
from sonocad.studies.gss.radiomics_model import Extraction
from sonocad.studies.parotid_mri.belief_network import BeliefNetwork

POOLED = (
    *(BeliefNetwork, heads.Classifier, heads.Logistic, heads.Projection, heads.Reduction, heads.Selection),
    *(BreastHead, Extraction),
)
"""Heads whose numbers all come from many cases at once."""


def per_case_numbers(model: nn.Module) -> Iterator[str]:
    """One sentence for each head that keeps any."""
    for path, head in model.named_modules():
        if kept := _kept(head):
            yield f"`{path}` {kept}."


def _kept(head: nn.Module) -> str | None:
    if isinstance(head, POOLED) or not any(buffer.numel() for buffer in head.buffers(recurse=False)):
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
