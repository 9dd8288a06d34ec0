"""A run's lifecycle: its creation, its execution, and the commit of its outcome with its report."""
