"""Findings, their causes, known findings, and the gate."""
