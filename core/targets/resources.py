"""The registers and memory that a GPU kernel uses, as the assembler reports them."""

import re
from typing import NamedTuple


class Resources(NamedTuple):
    """Registers, spills and stack are for each thread, and shared memory is for each block."""

    registers: int
    spill_store_bytes: int
    spill_load_bytes: int
    stack_bytes: int
    shared_bytes: int


def resources_in(log: str) -> Resources | None:
    """Parses an assembler's log. Returns None if it reports no assembled kernel."""

    def numbers(pattern: str) -> list[int]:
        return [int(number) for number in re.findall(pattern, log)]

    if vector_registers := numbers(r"\.vgpr_count: +(\d+)"):  # AMD's metadata
        spilled = 4 * sum(numbers(r"\.vgpr_spill_count: +(\d+)"))
        stack, shared = (
            sum(numbers(rf"\.{name}_segment_fixed_size: +(\d+)")) for name in ("private", "group")
        )
        return Resources(vector_registers[0], spilled, spilled, stack, shared)

    # The linker's count, which comes last, includes the functions that the kernel calls. Its shared
    # memory includes what the driver keeps for itself, so that comes from ptxas.
    registers = numbers(r"(?i)used (\d+) registers")
    if not registers:
        return None
    return Resources(
        max(registers),
        sum(numbers(r"(\d+) bytes spill stores")),
        sum(numbers(r"(\d+) bytes spill loads")),
        max(numbers(r"(\d+) (?:bytes )?stack"), default=0),
        sum(numbers(r"ptxas info.* (\d+) bytes smem")),
    )
