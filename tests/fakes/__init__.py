"""Loopback servers that stand in for outside services. Rota reaches them with its real clients."""
