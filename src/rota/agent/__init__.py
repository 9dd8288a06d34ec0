"""The agent loop. Runs, sessions and subagents differ only in prompt, tools and limits."""
