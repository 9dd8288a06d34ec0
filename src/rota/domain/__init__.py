"""The types that every layer shares. They perform no database or network access."""
