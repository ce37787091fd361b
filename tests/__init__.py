import os

# Tiny models spend their time compiling, and these cut that to a third. XLA reads them once, so
# they come before any module that makes an array.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
)
