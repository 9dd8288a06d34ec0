"""Command execution: the process supervisor, bubblewrap isolation and the network policy.

Commands that the operator wrote run on the host. All other commands run in a `Sandbox`.
"""
