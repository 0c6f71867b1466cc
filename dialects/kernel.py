"""The `kernel` dialect."""

from xdsl.ir import Dialect

from . import arrays, assembly, atomics, control, functions, messages, numbers, threads
from .attributes import KernelArrayType

Kernel = Dialect(
    "kernel",
    [
        functions.FuncOp,
        functions.CallOp,
        functions.ReturnOp,
        functions.ArgumentOp,
        control.IfOp,
        control.ForOp,
        control.LoopOp,
        control.BlockOp,
        control.YieldOp,
        control.BreakOp,
        control.ContinueOp,
        control.LeaveOp,
        control.UnreachableOp,
        control.UndefinedOp,
        arrays.AllocOp,
        arrays.ExtentOp,
        arrays.StrideOp,
        arrays.ViewOp,
        arrays.FieldOp,
        arrays.IndexOp,
        arrays.LoadOp,
        arrays.StoreOp,
        arrays.WordOp,
        atomics.AtomicLoadOp,
        atomics.AtomicStoreOp,
        atomics.AtomicRmwOp,
        atomics.AtomicCmpxchgOp,
        atomics.AtomicUpdateOp,
        atomics.FenceOp,
        threads.CoordinateOp,
        threads.BarrierOp,
        threads.SpinOp,
        threads.StackRoomOp,
        messages.RaiseOp,
        messages.CheckOp,
        messages.PrintOp,
        numbers.MathOp,
        assembly.AsmOp,
    ],
    [KernelArrayType],
)
