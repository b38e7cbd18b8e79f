"""bfloat16 on the CPUs that have it."""

from functools import cache

import torch


@cache
def has_bfloat16() -> bool:
    # Without these instructions bfloat16 is emulated, which is slower than float32.
    return torch.cpu._is_avx512_bf16_supported()


def cpu_autocast(enabled: bool = True) -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=enabled and has_bfloat16())
