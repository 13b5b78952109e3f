"""Scoring given texts: a set of options, or one continuation."""
