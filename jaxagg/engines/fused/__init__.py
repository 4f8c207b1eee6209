"""The fused engine: a jaxpr becomes one kernel that runs a whole segment in every lane.

`lowering` flattens the jaxpr into the array language of `program`. `interpreter` walks that, with the rules
in `scalars`, `indexing` and `reductions`, over the kinds of array in `values`. It records the scalar language
of `code` in a `kernel`, and `recording` sets that going. `llvm` writes the kernel out for `cpu` or `gpu` to
compile. `operation` makes it a JAX operation, which `engine` runs in segments.
"""
