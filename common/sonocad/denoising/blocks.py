"""An 8 x 8 block of float32 as one value in Numba kernels.

A block is one LLVM vector, which the compiler splits over whatever registers the CPU has: 4 of AVX-512, 8 of AVX2,
16 of SSE or NEON. So the kernels are vectorised by construction, where loops of 8 would be left scalar.

Blocks take `+ - * /` (with a number on the right too) and `@`. A *stack* is a (count, 8, 8) array.
Nothing here checks bounds.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

SIDE = 8
AREA = SIDE * SIDE

_ROW, _BLOCK = ir.VectorType(ir.FloatType(), SIDE), ir.VectorType(ir.FloatType(), AREA)
_FUSE = ("contract",)  # Allows fused multiply-add, and keeps the meaning of infinity.
_intrinsic: Any = extending.intrinsic  # Its own annotations count the typing context among a caller's arguments.


class _BlockType(types.Type):
    pass


_block = _BlockType("sonocad.Block")
register_model(_BlockType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _BLOCK))


def _is_array(kind: Any, ndim: int) -> bool:
    return isinstance(kind, types.Array) and (kind.dtype, kind.ndim, kind.layout) == (types.float32, ndim, "C")


def _shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    order = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order))


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _block:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(ir.Constant(_BLOCK, None), number, ir.IntType(32)(0))
    return _shuffle(builder, first, first, [0] * AREA)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: list[Any], vector: Any) -> Any:
    pointer = cgutils.get_item_pointer(context, builder, kind, context.make_array(kind)(context, builder, array), index)
    return builder.bitcast(pointer, vector.as_pointer())


def _rows(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    image, top, left = args[:3]
    rows = [builder.add(top, top.type(row)) for row in range(SIDE)]
    return [_address(context, builder, signature.args[0], image, [row, left], _ROW) for row in rows]


def _layer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    stack, index = args[:2]
    return _address(context, builder, signature.args[0], stack, [index, index.type(0), index.type(0)], _BLOCK)


@_intrinsic
def cut(_: Any, image: Any, top: Any, left: Any) -> Any:
    """`image[top : top + 8, left : left + 8]`"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pieces = [builder.load(row, align=4) for row in _rows(context, builder, signature, args)]
        while len(pieces) > 1:
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [_shuffle(builder, upper, lower, range(2 * upper.type.count)) for upper, lower in pairs]
        return pieces[0]

    return (_block(image, types.intp, types.intp), emit) if _is_array(image, 2) else None


@_intrinsic
def add_to(_: Any, image: Any, top: Any, left: Any, block: Any) -> Any:
    """`image[top : top + 8, left : left + 8] += block`"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for index, row in enumerate(_rows(context, builder, signature, args)):
            piece = _shuffle(builder, args[3], args[3], range(index * SIDE, (index + 1) * SIDE))
            builder.store(builder.fadd(builder.load(row, align=4), piece), row, align=4)

    return (types.void(image, types.intp, types.intp, _block), emit) if _is_array(image, 2) else None


@_intrinsic
def get(_: Any, stack: Any, index: Any) -> Any:
    """`stack[index]`"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_layer(context, builder, signature, args), align=4)

    return (_block(stack, types.intp), emit) if _is_array(stack, 3) else None


@_intrinsic
def put(_: Any, stack: Any, index: Any, block: Any) -> Any:
    """`stack[index] = block`"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _layer(context, builder, signature, args), align=4)

    return (types.void(stack, types.intp, _block), emit) if _is_array(stack, 3) else None


@_intrinsic
def full(_: Any, number: Any) -> Any:
    """A block that holds one number throughout."""
    return _block(number), lambda context, builder, _, args: _spread(context, builder, args[0], number)


@_intrinsic
def total(_: Any, block: Any) -> Any:
    """`block.sum()`"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rest = args[0]
        while half := rest.type.count // 2:
            rest = builder.fadd(*(_shuffle(builder, rest, rest, range(start, start + half)) for start in (0, half)))
        return builder.extract_element(rest, ir.IntType(32)(0))

    return types.float32(_block), emit


@_intrinsic
def minimum(_: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args), *args)

    return _block(_block, _block), emit


@_intrinsic
def exceeds(_: Any, first: Any, second: Any) -> Any:
    """`first > second`, as a block of ones and zeros."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), _BLOCK([1.0] * AREA), _BLOCK(None))

    return _block(_block, _block), emit


@_intrinsic
def at_most(_: Any, first: Any, second: Any) -> Any:
    """`first <= second`, as an int64 whose bit 8 * row + column stands for that element."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered("<=", *args), ir.IntType(AREA))

    return types.int64(_block, _block), emit


@_intrinsic
def bit_count(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])


def _define(operation: Callable, emit: Callable, *right_kinds: type) -> None:
    def typer(left: Any, right: Any) -> Any:
        return _block if left == _block and isinstance(right, right_kinds) else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, args[0], _spread(context, builder, args[1], signature.args[1]), flags=_FUSE)

    type_callable(operation)(lambda _: typer)
    for kind in right_kinds:
        lower_builtin(operation, _BlockType, kind)(lower)


def _product(builder: Any, left: Any, right: Any, flags: tuple[str]) -> Any:
    """The matrix product, as the sum over k of the left's column k times the right's row k."""
    result = None
    for k in range(SIDE):
        column = _shuffle(builder, left, left, (lane // SIDE * SIDE + k for lane in range(AREA)))
        row = _shuffle(builder, right, right, (k * SIDE + lane % SIDE for lane in range(AREA)))
        term = builder.fmul(column, row, flags=flags)
        result = term if result is None else builder.fadd(result, term, flags=flags)
    return result


_define(operator.add, ir.IRBuilder.fadd, _BlockType, types.Number)
_define(operator.sub, ir.IRBuilder.fsub, _BlockType, types.Number)
_define(operator.mul, ir.IRBuilder.fmul, _BlockType, types.Number)
_define(operator.truediv, ir.IRBuilder.fdiv, _BlockType, types.Number)
_define(operator.matmul, _product, _BlockType)
