"""Plots, heat maps and pages."""
