import os

import pytest

from hast_jax.core import runtime

WITHOUT_TRITON = "--xla_gpu_enable_triton_gemm=false"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("", WITHOUT_TRITON),
        ("--xla_dump_to=dump", f"--xla_dump_to=dump {WITHOUT_TRITON}"),
        ("--xla_gpu_enable_triton_gemm=true", "--xla_gpu_enable_triton_gemm=true"),
        (WITHOUT_TRITON, WITHOUT_TRITON),
        ("flags.txt", "flags.txt"),
    ],
)
def test_triton_products_are_off_unless_the_user_decides(monkeypatch, given, expected):
    monkeypatch.setattr(runtime, "find_spec", lambda name: name == "jax_cuda13_plugin")
    monkeypatch.setenv("XLA_FLAGS", given)
    runtime.leave_products_to_cublas()
    assert os.environ["XLA_FLAGS"] == expected


def test_without_cuda_the_flags_stay_as_they_are(monkeypatch):
    monkeypatch.setattr(runtime, "find_spec", lambda name: None)
    monkeypatch.setenv("XLA_FLAGS", "")
    runtime.leave_products_to_cublas()
    assert os.environ["XLA_FLAGS"] == ""
