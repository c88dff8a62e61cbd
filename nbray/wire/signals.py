"""How the ends of a Channel signal each other, through one named pipe each.

The writer's pipe starts with one TAKEN for each reader. The writer takes them all, puts the encoded payload in the
slot (shared memory), and sends each reader its length. A reader copies the slot and answers TAKEN. When the channel is
closed or broken, the server sends everyone ENDED, which each puts back after reading it.
"""

import struct

SLOT_SIZE = 128 << 10

MOST_READERS = 128
"""Their signals must fit the 512 bytes that POSIX promises to write to a pipe in one piece."""

WRITER = 0
"""The readers' roles count from 1."""

TAKEN = 0
ENDED = -1

SIGNAL = struct.Struct("i")
encode = SIGNAL.pack
