"""Measuring an engine, and its peers in the same run."""
