"""The sources of runs: the scheduler and webhooks."""
