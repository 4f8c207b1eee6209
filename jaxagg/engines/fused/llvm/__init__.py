"""Scalar code as LLVM's assembly language, which is the part of compiling that CPUs and GPUs share."""
