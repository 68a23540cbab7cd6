"""How often each thing is read, in seconds. docs/agent.md tabulates these."""

BEAT_S = 1  # The loop never sleeps for longer, whatever the interval.
COUNTERS_S = 10
INVENTORY_S = 60
INFOROM_S = 3600
RETRY_S = 3  # For a driver that has not started, or a GPU that is lost.
JUDGE_S = 10  # When nothing that matters has changed.

OTHER_AREAS_S = 30
AREAS_S = {"pci": INVENTORY_S, "nic": INVENTORY_S, "boot": INVENTORY_S, "numa": 600}

# A call hangs once it has taken half of its timeout. Starting NVML is slow on a healthy node too.
TIMEOUT_S = 13
DRIVER_TIMEOUT_S = 25
STALE_S = 2  # A read that has been under way for this long leaves its part with no readings.
