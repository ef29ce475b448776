"""Graphs of several nodes: grown from the operators' generators, and seeded with motifs."""
