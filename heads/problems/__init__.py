"""From caches and options to a task."""
