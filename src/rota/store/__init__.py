"""The data access layer, which contains all of Rota's SQL.

Each module covers a group of related tables. Its functions take a transaction, so that callers
decide what commits together.
"""
