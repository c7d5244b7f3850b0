"""Probabilities with the range of logs and the speed of products.

A *wide* number is `mantissa * 2 ** exponent`, where the exponent is a float that holds a whole number, or -inf for
zero. Adding two takes a subtraction and a shift where logs would need `exp` and `log`, and a path that has fallen a
million nats behind keeps every digit. A block of them is stored as 16 mantissas and, `width` further on, 16 exponents.
"""

from math import factorial, inf, log

from avsr_torch.hmm.kernels.cpu.launch import inlined
from avsr_torch.hmm.kernels.cpu.simd import (
    Vector,
    by_precision,
    full,
    maximum,
    minimum,
    multiply_add,
    nearest_integer,
    polynomial,
    power_of_two,
    where,
)

LOG_2 = log(2)

# Where a search for a row's largest value starts. It is finite, so that subtracting it leaves -inf as it is.
LOWEST = -3e38

# Taylor series, long enough for float32 and for float64.
_EXP_SINGLE, _EXP_DOUBLE = (tuple(1 / factorial(k) for k in range(terms)) for terms in (8, 14))
_ATANH_SINGLE, _ATANH_DOUBLE = (tuple(2 / (2 * k + 1) for k in range(terms)) for terms in (8, 17))


@inlined
def from_log(x: Vector) -> tuple[Vector, Vector]:
    """Return the mantissa, within a factor 1.7 of 1, and the exponent of `exp(x)`."""
    exponent = nearest_integer(x * (1 / LOG_2))
    # Cody and Waite's reduction: log 2 in two parts, the first so short that its product is exact.
    rest = multiply_add(exponent, 2.1219444005469058e-4, multiply_add(exponent, -0.693359375, x))
    return polynomial(minimum(maximum(rest, -0.5), 0.5), _EXP_SINGLE, _EXP_DOUBLE), exponent


@inlined
def to_log(mantissa: Vector, exponent: Vector) -> Vector:
    """Return the log of a wide number whose mantissa is in [1, 2)."""
    z = (mantissa - 1.0) / (mantissa + 1.0)
    return multiply_add(exponent, LOG_2, z * polynomial(z * z, _ATANH_SINGLE, _ATANH_DOUBLE))


@inlined
def to_float(mantissa: Vector, exponent: Vector) -> Vector:
    """Return the value of a wide number that is not large; 0 if it underflows or its exponent is NaN."""
    return where(exponent > by_precision(exponent, -120.0, -1000.0), mantissa * power_of_two(exponent), 0.0)


@inlined
def add(mantissa: Vector, exponent: Vector, other_mantissa: Vector, other_exponent: Vector) -> tuple[Vector, Vector]:
    """Add two wide numbers. The second may be NaN in lanes where it stands for zero."""
    top = maximum(other_exponent, exponent)
    return to_float(mantissa, exponent - top) + to_float(other_mantissa, other_exponent - top), top


@inlined
def or_zero(log_values: Vector) -> Vector:
    """Replace -inf by 0 in something to be subtracted, so that -inf stays -inf."""
    return where(log_values > -inf, log_values, full(log_values, 0.0))
