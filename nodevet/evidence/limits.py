"""How much saved evidence we take. docs/evidence.md lists these."""

from nodevet.model.errors import InputError

MIB = 1 << 20

MAX_LINE = 1 * MIB
MAX_NESTING = 4  # Layers of compression or archives, one inside the other.
MAX_UNPACKED = 16_384 * MIB
MAX_RATIO = 500  # Unpacked bytes for each packed one, once there are more than RATIO_FROM.
RATIO_FROM = 128 * MIB
MAX_COMMAND_OUTPUT = 32 * MIB  # Text other than logs, which has to be held in memory.
MAX_HOSTS = 10_000
MAX_PIECES = 200_000  # Outputs of a program in one input, once for each host that gave it.
MAX_EVENTS = 20_000  # Different kinds of line, by host, code and device, in one input.
MAX_RUNS = 20_000  # Stretches of log that are each in time order, in one input.
MAX_REVERSED = 100_000  # Lines of interest in a log that is newest first.


class OverLimit(InputError):
    """The input is past one of the limits."""


def in_mib(size: int) -> str:
    return f"{size // MIB:,} MiB"
