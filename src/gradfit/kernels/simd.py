"""A vector of eight doubles for Numba, with the few operations that the kernels need.

Left to itself, the compiler vectorises only long loops, and the rows of a regression are short. LLVM maps
these operations to whatever the processor has. Nothing is reordered or approximated, so NaN stays visible
and compensated sums stay exact.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gradfit.kernels.compiler import allocating, inner

LANES = 8
DOUBLE_BYTES = 8
CACHE_LINE = 64  # bytes, and so one vector

# Whether a register holds a whole vector, as with AVX-512, which has 32 of them. Other processors have room
# for eight vectors in all. Numba can be told to compile for another processor than this one.
_FEATURES = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
WIDE_REGISTERS = "+avx512f" in _FEATURES.split(",")

# Names for what exists only inside compiled code, where Python's type checker cannot follow.
Vector: TypeAlias = Any  # eight doubles
Memory: TypeAlias = Any  # an array, taken as flat, or a pointer; of any numeric type
Int: TypeAlias = Any  # a machine integer of any width
Value: TypeAlias = Any  # LLVM's handle on any of those, while an operation's instructions are being written

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_BITS = ir.VectorType(_I64, LANES)

_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
# Adding this rounds a small number to a whole one, and leaves that plus the exponent's bias in the last bits.
ROUNDER = 1.5 * 2.0**_MANTISSA_BITS + _EXPONENT_BIAS


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("gradfit.Vector")


VECTOR = VectorType()
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))


class _Code:
    """Writes the instructions of one operation, whose arguments have the Numba types `kinds`."""

    def __init__(self, context: Any, builder: ir.IRBuilder, kinds: tuple[types.Type, ...]) -> None:
        self.context = context
        self.ir = builder
        self.kinds = kinds

    def call(self, name: str, returns: ir.Type, *args: Value) -> Value:
        """Call one of LLVM's own functions."""
        signature = ir.FunctionType(returns, [arg.type for arg in args])
        return self.ir.call(cgutils.get_or_insert_function(self.ir.module, signature, name), args)

    def shuffle(self, a: Value, b: Value, lanes: list[int]) -> Value:
        """A vector of the chosen `lanes`, where those of `a` count from 0 and those of `b` follow them."""
        return self.ir.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))

    def splat(self, value: Value) -> Value:
        first = self.ir.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _I32(0))
        return self.shuffle(first, first, [0] * LANES)

    def vectors(self, *values: Value) -> list[Value]:
        """The values as vectors: a single number goes into every lane."""
        return [value if value.type == _DOUBLES else self.splat(value) for value in values]

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        return self.call(f"llvm.fma.v{a.type.count}f64", a.type, a, b, c)

    def place(self, source: Value, index: Value) -> tuple[Value, ir.VectorType]:
        """A pointer to the vector at `source[index]`, for the first argument, and that vector's type."""
        kind = self.kinds[0]
        if isinstance(kind, types.Array):
            source = self.context.make_array(kind)(self.context, self.ir, source).data
        vector = ir.VectorType(self.context.get_data_type(kind.dtype), LANES)
        return self.ir.bitcast(self.ir.gep(source, [index]), vector.as_pointer()), vector

    def widen(self, vector: Value) -> Value:
        """Convert a vector that was read from the first argument to doubles."""
        element = self.kinds[0].dtype
        if isinstance(element, types.Integer):
            return (self.ir.sitofp if element.signed else self.ir.uitofp)(vector, _DOUBLES)
        return vector if element == types.float64 else self.ir.fpext(vector, _DOUBLES)


def _define_operator(operation: Callable[..., Any], write: Callable[..., Value]) -> None:
    """Make a Python operator compile to what `write` writes. Of two operands, one may be a single number."""
    unary = write.__code__.co_argcount == 2
    operands = [(VECTOR,)] if unary else [(VECTOR, VECTOR), (VECTOR, types.float64), (types.float64, VECTOR)]

    def result_type(a: types.Type, b: types.Type | None = None) -> VectorType | None:
        return VECTOR if ((a,) if b is None else (a, b)) in operands else None

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: list[Value]) -> Value:
        code = _Code(context, builder, signature.args)
        return write(code, *code.vectors(*args))

    type_callable(operation)(lambda context: result_type)
    for kinds in operands:
        lower_builtin(operation, *kinds)(generate)


_define_operator(operator.add, lambda code, a, b: code.ir.fadd(a, b))
_define_operator(operator.sub, lambda code, a, b: code.ir.fsub(a, b))
_define_operator(operator.mul, lambda code, a, b: code.ir.fmul(a, b))
_define_operator(operator.truediv, lambda code, a, b: code.ir.fdiv(a, b))
_define_operator(operator.neg, lambda code, a: code.ir.fneg(a))
_define_operator(abs, lambda code, a: code.call(f"llvm.fabs.v{LANES}f64", _DOUBLES, a))
# A comparison gives lanes of 1 and 0, which LLVM turns back into a mask for `where`.
_define_operator(operator.gt, lambda code, a, b: code.ir.uitofp(code.ir.fcmp_ordered(">", a, b), _DOUBLES))


def _operation(returns: types.Type) -> Callable[[Callable[..., Any]], Any]:
    """Make a Numba intrinsic of a function that writes instructions. Integers arrive as int64."""

    def define(write: Callable[..., Any]) -> Any:
        def typer(*kinds: Any) -> Any:
            kinds = tuple(types.int64 if isinstance(kind, types.Integer) else kind for kind in kinds)

            def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
                result = write(_Code(context, builder, signature.args), *args)
                return context.get_dummy_value() if result is None else result

            return returns(*kinds), generate

        by_arity = {  # Numba reads the signature, and would take *kinds for one tuple
            1: lambda _, a: typer(a),
            2: lambda _, a, b: typer(a, b),
            3: lambda _, a, b, c: typer(a, b, c),
            4: lambda _, a, b, c, d: typer(a, b, c, d),
        }
        return intrinsic(by_arity[write.__code__.co_argcount - 1])

    return define


def _pointer_type(_: Any, address: types.Integer, like: types.Array) -> Any:
    kind = types.CPointer(like.dtype)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: list[Value]) -> Value:
        return builder.inttoptr(args[0], context.get_value_type(kind))

    return kind(types.int64, like), generate


pointer = intrinsic(_pointer_type)  # pointer(address, like): memory there, read as the array `like` is


@_operation(types.int64)
def address_of(code: _Code, source: Value, index: Value) -> Value:
    """The address of the element at a flat index."""
    return code.ir.ptrtoint(code.place(source, index)[0], _I64)


@_operation(types.void)
def prefetch(code: _Code, address: Value) -> None:
    """Start to fetch a cache line. Any address is safe."""
    place = code.ir.inttoptr(address, ir.IntType(8).as_pointer())
    for_reading, into_every_cache, as_data = _I32(0), _I32(3), _I32(1)
    code.call("llvm.prefetch.p0", ir.VoidType(), place, for_reading, into_every_cache, as_data)
    # An empty "convergent" call stops LLVM from unrolling the loop around it, which only slows short loops.
    nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "")
    code.ir.call(nothing, [], attrs=("convergent",))


@_operation(VECTOR)
def splat(code: _Code, value: Value) -> Value:
    """A vector with `value` in every lane."""
    return code.splat(value)


@_operation(VECTOR)
def load(code: _Code, source: Value, index: Value) -> Value:
    """Read eight elements from a flat index on, as doubles."""
    place, vector = code.place(source, index)
    return code.widen(code.ir.load(place, align=1, typ=vector))


@_operation(VECTOR)
def load_some(code: _Code, source: Value, index: Value, count: Value) -> Value:
    """As `load`, but with zeros after the first `count` elements, whose memory is not touched."""
    build = code.ir
    place, vector = code.place(source, index)
    capped = build.select(build.icmp_signed("<", count, _I64(LANES)), count, _I64(LANES))
    bits = build.trunc(build.sub(build.shl(_I64(1), capped), _I64(1)), ir.IntType(LANES))
    mask = build.bitcast(bits, ir.VectorType(ir.IntType(1), LANES))
    name = f"llvm.masked.load.v{LANES}{vector.element.intrinsic_name}.p0"
    if WIDE_REGISTERS:
        return code.widen(code.call(name, vector, place, _I32(1), mask, vector(None)))
    result = cgutils.alloca_once(build, vector)  # elsewhere masks are slow, so keep them for the last few
    with build.if_else(build.icmp_signed("<", count, _I64(LANES))) as (some, whole):
        with some:
            build.store(code.call(name, vector, place, _I32(1), mask, vector(None)), result)
        with whole:
            build.store(build.load(place, align=1, typ=vector), result)
    return code.widen(build.load(result))


@_operation(types.void)
def store(code: _Code, target: Value, index: Value, vector: Value) -> None:
    """Write eight doubles from a flat index on."""
    code.ir.store(vector, code.place(target, index)[0], align=8)


@_operation(types.void)
def store_transposed(code: _Code, target: Value, index: Value, pitch: Value, vectors: Value) -> None:
    """Store lane j of eight vectors at `target[index + j·pitch]`, for each j."""
    rows = cgutils.unpack_tuple(code.ir, vectors)
    for bit in (1, 2, 4):  # swap the off-diagonal blocks of side 1, then 2, then 4
        low = [lane - bit + LANES if lane & bit else lane for lane in range(LANES)]
        high = [lane + bit for lane in low]
        rows = [code.shuffle(rows[i & ~bit], rows[i | bit], high if i & bit else low) for i in range(LANES)]
    for j, row in enumerate(rows):
        code.ir.store(row, code.place(target, code.ir.add(index, code.ir.mul(pitch, _I64(j))))[0], align=8)


@_operation(VECTOR)
def fma(code: _Code, a: Value, b: Value, c: Value) -> Value:
    """a·b + c, rounded once."""
    return code.fma(a, b, c)


@_operation(VECTOR)
def add_dot(code: _Code, a: Value, b: Value, sums: Value) -> Value:
    """Add a·b to `sums`, which began at 0 and of which only the total counts.

    Without wide registers it uses half of the lanes, so that twice as many such sums fit."""
    if WIDE_REGISTERS:
        return code.fma(a, b, sums)
    low, high = list(range(LANES // 2)), list(range(LANES // 2, LANES))
    half = code.shuffle(sums, sums, low)
    for lanes in low, high:
        half = code.fma(code.shuffle(a, a, lanes), code.shuffle(b, b, lanes), half)
    return code.shuffle(half, half.type(None), low + high)


@_operation(VECTOR)
def where(code: _Code, condition: Value, chosen: Value, otherwise: Value) -> Value:
    """Choose lane by lane, by the result of a comparison. Either choice may be a single number."""
    return code.ir.select(
        code.ir.fcmp_ordered("!=", condition, _DOUBLES(None)), *code.vectors(chosen, otherwise)
    )


@_operation(VECTOR)
def power_of_two(code: _Code, shifted: Value) -> Value:
    """2^k, from `ROUNDER` + k. It is 0 for k = −1023, and infinite for k = 1024."""
    bits = code.ir.shl(code.ir.bitcast(shifted, _BITS), code.splat(_I64(_MANTISSA_BITS)))
    return code.ir.bitcast(bits, _DOUBLES)


@_operation(VECTOR)
def binary_exponent(code: _Code, vector: Value) -> Value:
    """⌊log₂ x⌋, for a positive x."""
    biased = code.ir.lshr(code.ir.bitcast(vector, _BITS), code.splat(_I64(_MANTISSA_BITS)))
    narrow = code.ir.trunc(biased, ir.VectorType(_I32, LANES))  # which every processor converts at once
    return code.ir.sitofp(code.ir.sub(narrow, code.splat(_I32(_EXPONENT_BIAS))), _DOUBLES)


def polynomial(coefficients: Sequence[float]) -> Any:
    """Make the operation Σ coefficients[k]·xᵏ.

    It goes by Estrin's scheme, in which fewer steps wait for one another than in Horner's."""

    def write(code: _Code, power: Value) -> Value:
        terms = code.vectors(*map(ir.DoubleType(), coefficients))
        while len(terms) > 1:
            pairs = [code.fma(high, power, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
            terms, power = pairs + terms[2 * len(pairs) :], code.ir.fmul(power, power)
        return terms[0]

    return _operation(VECTOR)(write)


@_operation(VECTOR)
def sqrt(code: _Code, vector: Value) -> Value:
    return code.call(f"llvm.sqrt.v{LANES}f64", _DOUBLES, vector)


@_operation(VECTOR)
def clip(code: _Code, vector: Value, low: Value, high: Value) -> Value:
    """Raise each lane to `low`, and lower it to `high`. NaN stays NaN."""
    raised = code.ir.select(code.ir.fcmp_ordered(">", low, vector), low, vector)
    return code.ir.select(code.ir.fcmp_ordered("<", high, raised), high, raised)


@_operation(types.float64)
def first_lane(code: _Code, vector: Value) -> Value:
    return code.ir.extract_element(vector, _I32(0))


@_operation(types.float64)
def total(code: _Code, vector: Value) -> Value:
    """The sum of the lanes."""
    for bit in (4, 2, 1):
        vector = code.ir.fadd(vector, code.shuffle(vector, vector, [lane ^ bit for lane in range(LANES)]))
    return code.ir.extract_element(vector, _I32(0))


@_operation(types.void)
def add_totals(code: _Code, target: Value, index: Value, vectors: Value) -> None:
    """Add the totals of four vectors to four elements of `target`, sharing the shuffles among them."""
    a, b, c, d = cgutils.unpack_tuple(code.ir, vectors)

    def fold(u: Value, v: Value, lanes: list[int], bit: int) -> Value:
        """Add to each of the chosen lanes its partner, whose number differs in `bit`."""
        return code.ir.fadd(code.shuffle(u, v, lanes), code.shuffle(u, v, [lane ^ bit for lane in lanes]))

    pairs = [0, 8, 2, 10, 4, 12, 6, 14]
    fours = fold(fold(a, b, pairs, 1), fold(c, d, pairs, 1), [0, 1, 8, 9, 4, 5, 12, 13], 2)
    whole = fold(fours, fours, list(range(LANES)), 4)
    half = code.shuffle(whole, whole, [0, 1, 2, 3])
    place = code.ir.bitcast(code.place(target, index)[0], half.type.as_pointer())
    code.ir.store(code.ir.fadd(code.ir.load(place, align=8, typ=half.type), half), place, align=8)


def padded(count: int) -> int:
    """`count`, rounded up to whole vectors."""
    return (count + LANES - 1) & -LANES


whole_vectors = inner(padded)  # the same, for kernels


def aligned_zeros(count: int) -> np.ndarray:
    """At least `count` zeros, in whole vectors that start on a cache line."""
    spare = np.zeros(((count + LANES - 1) & -LANES) + LANES)
    skip = -np.int64(spare.ctypes.data) % CACHE_LINE // spare.itemsize
    return spare[skip : skip + len(spare) - LANES]


buffer = allocating(aligned_zeros)  # the same, for kernels
