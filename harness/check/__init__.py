"""Checking a user's own model: which of its nodes or rewrites does a runtime get wrong?"""
