"""How much one named archive or folder may hold. docs/capture.md lists these."""

from nodevet.evidence.limits import MAX_UNPACKED, MIB, OverLimit, in_mib

MAX_ARCHIVE_DEPTH = 3  # Archives inside one another, the outermost included.
MAX_MEMBERS = 500_000
MAX_HELD = 512 * MIB
MAX_TAR_HEADER = 1 * MIB


class Budget:
    """Shared by an input and all that is nested in it."""

    def __init__(self) -> None:
        self._members = self._unpacked = self._held = 0

    def expect(self, size: int) -> None:
        """Refuses what a header or an index announces, before any of it is unpacked."""
        if self._unpacked + size > MAX_UNPACKED:
            raise OverLimit(f"it unpacks to more than {in_mib(MAX_UNPACKED)}")

    def unpack(self, size: int) -> None:
        self._unpacked += size
        self.expect(0)

    def count(self, members: int = 1) -> None:
        self._members += members
        if self._members > MAX_MEMBERS:
            raise OverLimit(f"it has more than {MAX_MEMBERS:,} members")

    def hold(self, size: int) -> None:
        """For what cannot be judged as it streams past."""
        self._held += size
        if self._held > MAX_HELD:
            raise OverLimit(f"reading it would keep more than {in_mib(MAX_HELD)} in memory")
