"""Delivery of reports and alerts.

A report is stored in the same transaction as its run's outcome, and the outbox sends it later.
"""
