"""Vectors of float32 for Numba's loops, on any CPU. Left to itself, it keeps running sums in memory.

Nothing here checks bounds. Numba's cache on disk doesn't notice a change to this file, so give a function
whose meaning changes a new name.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    """Eight float32 in one register."""


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, _VECTOR)


_vector = _VectorType("infocurve_vector")
_intrinsic: Callable[..., Callable[..., Any]] = intrinsic  # callers leave out the first argument
_Code = tuple[Any, Callable[..., Any]]  # a signature, and what writes its instructions


def _address(kind: ir.Type, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Of element number `arguments[1]` in the contiguous array `arguments[0]`, whatever its shape."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), kind.as_pointer())


def _in_every_lane(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@_intrinsic
def load(typing: Any, array: Any, at: Any) -> _Code:
    def code(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_address(_VECTOR, context, builder, *call), align=4)

    return _vector(array, types.intp), code


@_intrinsic
def spread(typing: Any, array: Any, at: Any) -> _Code:
    """One element, in every lane."""

    def code(context: Any, builder: Any, *call: Any) -> Any:
        return _in_every_lane(builder, builder.load(_address(_VECTOR.element, context, builder, *call)))

    return _vector(array, types.intp), code


@_intrinsic
def constant(typing: Any, number: Any) -> _Code:
    return _vector(types.float32), lambda context, builder, _, given: _in_every_lane(builder, given[0])


@_intrinsic
def store(typing: Any, array: Any, at: Any, vector: Any) -> _Code:
    def code(context: Any, builder: Any, signature: Any, given: Any) -> None:
        builder.store(given[2], _address(_VECTOR, context, builder, signature, given), align=4)

    return types.void(array, types.intp, _vector), code


@_intrinsic
def add_product(typing: Any, total: Any, a: Any, b: Any) -> _Code:
    def code(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.fadd(given[0], builder.fmul(*given[1:], flags=["contract"]), flags=["contract"])

    return _vector(_vector, _vector, _vector), code


@_intrinsic
def divide(typing: Any, a: Any, b: Any) -> _Code:
    return _vector(_vector, _vector), lambda context, builder, _, given: builder.fdiv(*given)


@_intrinsic
def into_exponent(typing: Any, a: Any) -> _Code:
    """The numbers whose stored exponents are the low bits of these."""

    def code(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        whole = ir.VectorType(ir.IntType(32), LANES)
        return builder.bitcast(builder.shl(builder.bitcast(given[0], whole), whole([23] * LANES)), _VECTOR)

    return _vector(_vector), code


@_intrinsic
def if_greater(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> _Code:
    """`then` where a > b, or where either is NaN."""

    def code(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.select(builder.fcmp_unordered(">", *given[:2]), *given[2:])

    return _vector(*[_vector] * 4), code
