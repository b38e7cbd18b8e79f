"""Apple's GPU, as far as placement goes. The arithmetic stays on the CPU, since fake tensors have no values, and the
models branch on values. A tensor is "on the GPU" if its storage is marked, and it then obeys that device's rules.
"""

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

Tensor = torch.Tensor
MPS, CPU = torch.device("mps"), torch.device("cpu")
PROPERTIES = {Tensor.device.__get__: MPS, Tensor.is_mps.__get__: True, Tensor.is_cpu.__get__: False}
ACROSS_DEVICES = (Tensor.copy_, Tensor.data.__set__, torch._has_compatible_shallow_copy_type)


def tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def is_placed(tensor):
    return getattr(tensor.untyped_storage(), "on_mps", False)


def place(values):
    for tensor in tensors(values):
        if tensor.dtype == torch.float64:
            raise TypeError("MPS has no float64")
        tensor.untyped_storage().on_mps = True
    return values


class _Backward(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        return place(result) if any(map(is_placed, tensors(args))) else result


class SimulatedMps(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        inputs = tensors((args, kwargs))
        placed = [tensor for tensor in inputs if is_placed(tensor)]
        if function in (Tensor.to, Tensor.cpu):
            return self._move(function, *args, **kwargs)
        if kwargs.get("device") is not None:
            target = torch.device(kwargs["device"])
            result = function(*args, **kwargs | {"device": CPU if target.type == "mps" else target})
            if any(result is tensor for tensor in inputs) and bool(placed) != (target.type == "mps"):
                result = result.clone()
            return place(result) if target.type == "mps" else result
        if not placed or function in ACROSS_DEVICES:
            return function(*args, **kwargs)
        if function in PROPERTIES:
            return PROPERTIES[function]
        if function in (Tensor.numpy, Tensor.__array__):
            raise TypeError("NumPy cannot read a tensor on MPS")
        if function is F.adaptive_avg_pool2d and (torch.tensor(args[0].shape[-2:]) % torch.tensor(args[1])).any():
            raise RuntimeError("MPS pools only to sizes that divide the input's")
        if function in (Tensor.__getitem__, Tensor.__setitem__):
            inputs = [args[0], *tensors(args[2:])]  # An index may be on the CPU.
        if any(tensor.ndim and not is_placed(tensor) for tensor in inputs):
            raise RuntimeError(f"{function.__name__} got tensors on MPS and on the CPU")
        if function is Tensor.backward:
            with _Backward():
                return function(*args, **kwargs | {"gradient": place(torch.ones_like(args[0]))})
        return place(function(*args, **kwargs))

    def _move(self, function, tensor, *args, **kwargs):
        if function is Tensor.cpu:
            return tensor.clone() if is_placed(tensor) else tensor
        device, dtype, _, memory_format = torch._C._nn._parse_to(
            *args, **{k: v for k, v in kwargs.items() if k != "copy"}
        )
        to_mps = is_placed(tensor) if device is None else device.type == "mps"
        if args and isinstance(args[0], Tensor):
            to_mps = is_placed(args[0])
        if is_placed(tensor) and dtype == torch.float64:
            raise TypeError("MPS cannot convert to float64")
        copy = to_mps != is_placed(tensor) or kwargs.get("copy", False)
        result = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=memory_format or torch.preserve_format)
        return place(result) if to_mps else result
