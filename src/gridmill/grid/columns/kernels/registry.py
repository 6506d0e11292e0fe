"""Which kernel stands in for which operation."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias, TypeVar

from gridmill.grid.classad.functions import Operation
from gridmill.grid.columns.column import Column, Part

Result: TypeAlias = Part | Column | None
Kernel: TypeAlias = Callable[..., Result]
_Kernel = TypeVar("_Kernel", bound=Kernel)

KERNELS: dict[Operation, Kernel] = {}


def kernel_of(operation: Operation) -> Callable[[_Kernel], _Kernel]:
    def register(kernel: _Kernel) -> _Kernel:
        KERNELS[operation] = kernel
        return kernel

    return register


def kernel_of_each(variants: Mapping[Operation, object]) -> Callable[[_Kernel], _Kernel]:
    """Register a kernel for several operations. Its first argument tells them apart."""

    def register(kernel: _Kernel) -> _Kernel:
        KERNELS.update({each: partial(kernel, variant) for each, variant in variants.items()})
        return kernel

    return register
