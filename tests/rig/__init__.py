"""Fake hardware beneath the real code: an NVML library, a sysfs tree and a kernel log."""
