"""The Slack-specific prompts, as text files in this package."""
