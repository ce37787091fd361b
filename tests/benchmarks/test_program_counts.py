import jax
import jax.numpy as jnp

from benchmarks.program_counts import count_flop, count_launches

PROGRAM = """
%fused (p: f32[]) -> f32[] {
  ROOT %sine = f32[] sine(%p)
}

%turn (p: (f32[])) -> (f32[]) {
  %p = (f32[]) parameter(0)
  %one = f32[] fusion(%p), kind=kLoop, calls=%fused
  %two = (f32[], s8[4]{0}) custom-call(%one), custom_call_target="gemm"
  ROOT %all = (f32[]) tuple(%two)
}

ENTRY %main (p: f32[]) -> f32[] {
  %a = (f32[]) while(%p), condition=%fused, body=%turn, config={"known_trip_count":{"n":"10"}}
  %b = (f32[]) while(%a), condition=%fused, body=%turn
  %c = (f32[]) conditional(%b, %b, %b), branch_computations={%turn, %turn}
  %d = (f32[]) copy-start(%c)
  ROOT %e = f32[] copy-done(%d)
}
"""


def test_fixed_loops_multiply_and_other_control_flow_waits():
    assert count_launches(PROGRAM) == (10 * 2 + 2 + 2 * 2 + 1, 2)


def test_products_count_once_for_each_turn_and_not_if_unused():
    def program(rows, kernel):
        _unused = rows @ kernel
        return jax.lax.scan(lambda rows, _: (rows @ kernel, None), rows, length=7)[0]

    traced = jax.jit(program).trace(jnp.ones((3, 5)), jnp.ones((5, 5)))
    assert count_flop(traced.jaxpr) == 7 * 2 * 3 * 5 * 5
