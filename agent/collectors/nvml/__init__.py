"""Reads GPUs through NVML. Imported only inside a worker process."""
