"""What a model's heads keep of single training cases."""

from collections.abc import Iterator

from torch import nn


def per_case_numbers(model: nn.Module) -> Iterator[str]:
    """Give one sentence for each head that keeps numbers of single cases."""
    for path, head in model.named_modules():
        is_fitted = any(buffer.numel() for buffer in head.buffers(recurse=False))
        kept = head.case_data() if is_fitted and hasattr(head, "case_data") else None
        if kept:
            yield f"`{path}` {kept}."
