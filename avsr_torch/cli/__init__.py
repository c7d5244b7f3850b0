"""The `avsr` command."""
