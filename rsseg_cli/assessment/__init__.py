"""Counts, scores, edge metrics, area estimates and the report."""
