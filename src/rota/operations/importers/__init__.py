"""Importers of schedules from other systems."""
