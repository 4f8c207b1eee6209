"""NVIDIA GPUs: LLVM turns the scalar code into PTX, which the driver runs with a thread for each lane."""
