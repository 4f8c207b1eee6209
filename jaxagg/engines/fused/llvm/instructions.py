"""LLVM's instruction for each operation. The same one serves single values and vectors."""

import numpy as np

from ..code import BOOL, Scalar
from .assembly import Assembly, Type, Value, constant

# For floats, signed integers, and unsigned integers or booleans.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "shr": ("", "ashr", "lshr"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    **{op: ("", op, op) for op in ("and", "or", "xor", "shl")},
}
_INTRINSICS = {
    "abs": "fabs",
    "min": "umin",
    "popcount": "ctpop",
    "clz": "ctlz",
    **{op: op for op in ("sqrt", "floor", "ceil", "trunc", "rint", "fma")},
}


def operate(code: Assembly, scalar: Scalar, args: list[Value]) -> Value:
    op, result = scalar.op, Type(scalar.dtype, args[-1].type.width)
    if op in _BINARY:
        return code.binary(_BINARY[op][{"f": 0, "i": 1}.get(scalar.args[0].kind, 2)], *args)
    if op in _INTRINSICS:
        zero_is_poison = [constant(False, BOOL)] if op == "clz" else []
        return code.call(f"llvm.{_INTRINSICS[op]}.{result.suffix}", result, *args, *zero_is_poison)
    if op == "select":
        return code.select(*args)
    (x,) = args
    if op == "neg":
        return code.emit(result, f"fneg {x}")
    return code.convert(
        "bitcast" if op == "view" else _conversion(scalar.args[0].dtype, scalar.dtype), x, result
    )


def _conversion(old: np.dtype, new: np.dtype) -> str:
    widens = new.itemsize > old.itemsize
    if old.kind == "f":
        return {"f": "fpext" if widens else "fptrunc", "i": "fptosi", "u": "fptoui"}[new.kind]
    if new.kind == "f":
        return "sitofp" if old.kind == "i" else "uitofp"
    if widens:
        return "sext" if old.kind == "i" else "zext"
    return "trunc" if new.itemsize < old.itemsize else "bitcast"
