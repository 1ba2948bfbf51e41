"""Scoring an engine on labelled pictures."""
