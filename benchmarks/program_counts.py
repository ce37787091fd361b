"""Counts the kernels that a program launches on a GPU, and the operations of its products."""

import math
import re
from typing import Any, NamedTuple

from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

_COMPUTATION = re.compile(r"^(ENTRY )?%?([\w.-]+) .*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_OPERATION = re.compile(r" = .*? ([a-z][a-z-]*)\(")
_TURNS = re.compile(r'"known_trip_count":\{"n":"(\d+)"')
# These only name or regroup buffers, or wait for a kernel that was counted at its start.
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}


class Launches(NamedTuple):
    kernels: int
    waits: int  # conditionals, and loops whose length is data; the host waits to hear their test


def count_launches(program: str) -> Launches:
    """Multiplies out loops of fixed length. Other loops count one turn, and each branch once."""
    computations = {name: body for _, name, body in _COMPUTATION.findall(program)}
    [entry] = (name for is_entry, name, _ in _COMPUTATION.findall(program) if is_entry)

    def count(name: str) -> Launches:
        kernels = waits = 0
        for line in computations[name].splitlines():
            operation = match[1] if (match := _OPERATION.search(line)) else "parameter"
            if operation in ("while", "conditional", "call"):
                turns = int(match[1]) if (match := _TURNS.search(line)) else 1
                waits += operation != "call" and not match
                for inner in map(count, _called(line)):
                    kernels, waits = kernels + turns * inner.kernels, waits + turns * inner.waits
            else:
                kernels += operation not in _FREE and not operation.endswith("-done")
        return Launches(kernels, waits)

    return count(entry)


def _called(line: str) -> list[str]:
    """Returns the computations that a loop, conditional or call runs, without a loop's test."""
    keys = "body|to_apply|true_computation|false_computation|branch_computations"
    named = re.findall(rf"\b(?:{keys})=(\{{[^}}]*\}}|[%\w.-]+)", line)
    return re.findall(r"[\w.-]+", " ".join(named))


def count_flop(traced: Any) -> int:
    """Returns the multiplications and additions in the products of a traced function."""

    def count(jaxpr: Any) -> int:
        flop = 0
        for equation in jaxpr.eqns:
            if equation.primitive.name == "dot_general":
                (summed, _), _ = equation.params["dimension_numbers"]
                terms = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
                flop += 2 * terms * equation.outvars[0].aval.size
            inner = sum(map(count, jaxprs_in_params(equation.params)))
            flop += equation.params.get("length", 1) * inner
        return flop

    return count(dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals))[0])
