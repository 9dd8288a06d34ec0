"""The tools that a model can call, in one module for each toolset."""
