"""Whether this CPU computes in bfloat16."""

from functools import cache

import torch


@cache
def has_bfloat16() -> bool:
    # Without these instructions bfloat16 is emulated, which is slower than float32.
    return torch.cpu._is_avx512_bf16_supported()
