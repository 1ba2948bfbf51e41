"""Covering a strip with windows. The line, `predict`, the builder and training all scan through this."""
