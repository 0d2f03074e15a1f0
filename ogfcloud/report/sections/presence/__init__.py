"""Sections about the analyses of presence-only results."""
