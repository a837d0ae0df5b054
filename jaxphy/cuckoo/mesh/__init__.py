"""A filter that is spread over devices."""
