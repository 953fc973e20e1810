"""Prints a seccomp filter under which madvise(MADV_WIPEONFORK) fails.

Where that call works, BoringSSL counts on it to notice that its memory was copied, and a
snapshot goes unnoticed: every sandbox would make the same keys. Where it fails,
BoringSSL mixes fresh entropy into each draw.
"""

import errno
import struct
import sys

LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
CALL_NUMBER_AT, THIRD_ARGUMENT_AT = 0, 32
MADVISE, MADV_WIPEONFORK = 28, 18
FAIL, ALLOW = 0x00050000, 0x7FFF0000

# Each is an operation, how far to jump if true, how far if false, and an operand.
FILTER: list[tuple[int, int, int, int]] = [
    (LOAD, 0, 0, CALL_NUMBER_AT),
    (JUMP_IF_EQUAL, 0, 3, MADVISE),
    (LOAD, 0, 0, THIRD_ARGUMENT_AT),
    (JUMP_IF_EQUAL, 0, 1, MADV_WIPEONFORK),
    (RETURN, 0, 0, FAIL | errno.EINVAL),
    (RETURN, 0, 0, ALLOW),
]

sys.stdout.buffer.write(b"".join(struct.pack("HBBI", *instruction) for instruction in FILTER))
