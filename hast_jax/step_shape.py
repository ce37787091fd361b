"""Whether a computation is arranged in narrow steps or in wide ones. Both give the same values.

A CPU is fastest with the fewest operations, so narrow steps skip all padding, in loops whose
length depends on the data. An accelerator pays for each kernel that it starts and for each answer
that the host waits for, so wide steps are few, of fixed number, and mask what is padding.
"""

import jax

# `with shaped("wide"):` holds for what is traced inside it.
shaped = jax.make_user_context("auto")


def is_wide(shape: str = "") -> bool:
    """Tells that of a value of `model.step_shape`, or else of the computation being traced."""
    shape = shape or shaped.value
    return jax.default_backend() != "cpu" if shape == "auto" else shape == "wide"


def unrolled(turns: int) -> int:
    """Returns the `unroll` of a scan: that many turns if steps are wide, and else one.

    Turns that are written out together share the kernels that count them, store their results
    and prepare their weights. More of them take longer to compile.
    """
    return turns if is_wide() else 1
