"""Rows of float32 as single values inside kernels, so that they stay in vector registers.

`as_rows` puts a matrix's width into its type, and a kernel is compiled once for each width. `load` then gives a row
that can be added, multiplied and passed to `dot` like a number. LLVM maps it to whatever registers the processor has.
"""

import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

LANES = 16  # floats in a cache line, and in the widest register
_BLOCK = ir.VectorType(ir.FloatType(), LANES)
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_FLAGS = ("contract",)  # fused multiply-adds, but no reordering: a row's result never depends on its neighbours


def zero_rows(count: int, columns: int) -> NDArray[np.float32]:
    """Zeros, with each row starting on a cache line and widened to end on one."""
    width = -(-columns // LANES) * LANES
    memory = np.zeros(count * width + LANES, np.float32)
    skip = -memory.ctypes.data // 4 % LANES
    return memory[skip : skip + count * width].reshape(count, width)


def padded(matrix: NDArray) -> NDArray[np.float32]:
    """A copy in the layout of `zero_rows`."""
    rows = zero_rows(*matrix.shape)
    rows[:, : matrix.shape[1]] = matrix
    return rows


def as_rows(matrix: NDArray[np.float32]) -> NDArray[np.void]:
    """A view of a padded matrix for `load` and `store`."""
    return matrix.view(_row_dtype(matrix.shape[1])).reshape(-1)


@cache
def _row_dtype(width: int) -> np.dtype:
    return np.dtype([("lanes", np.float32, (width,))])


class Row(types.Type):
    def __init__(self, blocks: int) -> None:
        self.blocks = blocks
        super().__init__(f"Row{blocks * LANES}")


@register_model(Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: Row) -> None:
        super().__init__(manager, row, ir.ArrayType(_BLOCK, row.blocks))


def _row_of(rows: Any) -> Row:
    return Row(rows.dtype.size // (4 * LANES))


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Of each block of `rows[index]`, the first two arguments."""
    rows, index = signature.args[:2]
    data = context.make_array(rows)(context, builder, arguments[0]).data
    row = builder.gep(data, [context.cast(builder, arguments[1], index, types.intp)])
    first = builder.bitcast(row, _BLOCK.as_pointer())
    return [builder.gep(first, [_INT32(block)]) for block in range(_row_of(rows).blocks)]


def _blocks(context: Any, builder: Any, value: Any, kind: Any, count: int) -> list[Any]:
    """A row's blocks, or a number repeated to fill as many."""
    if isinstance(kind, Row):
        return cgutils.unpack_tuple(builder, value, count)
    first = builder.insert_element(_BLOCK(None), context.cast(builder, value, kind, types.float32), _INT32(0))
    return [builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))] * count


@intrinsic
def load(_: Any, rows: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _addresses(context, builder, signature, arguments)
        return cgutils.pack_array(builder, [builder.load(address, align=4) for address in addresses])

    return _row_of(rows)(rows, index), emit


@intrinsic
def zero(_: Any, rows: Any) -> Any:
    """A row of zeros as wide as those of `rows`."""
    return _row_of(rows)(rows), lambda context, builder, signature, _: context.get_constant_null(signature.return_type)


@intrinsic
def store(_: Any, rows: Any, index: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for block, address in enumerate(_addresses(context, builder, signature, arguments)):
            builder.store(builder.extract_value(arguments[2], block), address, align=4)

    return (types.none(rows, index, row), emit) if row == _row_of(rows) else None


@intrinsic
def prefetch(_: Any, rows: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for address in _addresses(context, builder, signature, arguments):
            builder.call(fetch, [builder.bitcast(address, cgutils.voidptr_t), _INT32(0), _INT32(3), _INT32(1)])

    return types.none(rows, index), emit


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(*(cgutils.unpack_tuple(builder, row) for row in arguments), strict=True)
        products = [builder.fmul(a, b, flags=_FLAGS) for a, b in pairs]
        total = reduce(lambda a, b: builder.fadd(a, b, flags=_FLAGS), products)
        for distance in (8, 4, 2, 1):
            partners = ir.VectorType(_INT32, LANES)([lane ^ distance for lane in range(LANES)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, partners))
        return builder.extract_element(total, _INT32(0))

    return types.float32(left, right), emit


@intrinsic
def above(_: Any, row: Any, threshold: Any) -> Any:
    """Bit i is set where row[i] > threshold. For rows of up to 64."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bound = _blocks(context, builder, arguments[1], threshold, 1)[0]
        bits = _INT64(0)
        for block, values in enumerate(cgutils.unpack_tuple(builder, arguments[0])):
            passed = builder.bitcast(builder.fcmp_ordered(">", values, bound), ir.IntType(LANES))
            bits = builder.or_(bits, builder.shl(builder.zext(passed, _INT64), _INT64(block * LANES)))
        return bits

    return types.int64(row, threshold), emit


@intrinsic
def where_positive(_: Any, test: Any, row: Any) -> Any:
    """`row` in the lanes where `test` is above 0, and 0 in the others."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs, none = zip(*(cgutils.unpack_tuple(builder, each) for each in arguments), strict=True), _BLOCK(None)
        return cgutils.pack_array(
            builder, [builder.select(builder.fcmp_ordered(">", a, none), b, none) for a, b in pairs]
        )

    return row(test, row), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(values[0], cgutils.true_bit)


def _define(operation: Callable[..., Any], instruction: str) -> None:
    """Make `operation` work lane by lane on two rows, or on a number and a row."""

    @type_callable(operation)
    def result_type(_: Any) -> Any:
        return lambda left, right: right if isinstance(right, Row) else None

    @lower_builtin(operation, Row, Row)
    @lower_builtin(operation, types.Number, Row)
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left = _blocks(context, builder, arguments[0], signature.args[0], signature.return_type.blocks)
        pairs = zip(left, cgutils.unpack_tuple(builder, arguments[1]), strict=True)
        return cgutils.pack_array(builder, [getattr(builder, instruction)(*pair, flags=_FLAGS) for pair in pairs])


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
