"""Background tasks: their supervisor, and the notices that report their events and results."""
