"""The CPU back end: scalar code becomes LLVM's vector code, through llvmlite."""
