"""Worker infrastructure: the durable queue, heartbeats, recovery and retention."""
