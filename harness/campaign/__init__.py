"""Runs many cases: schedules, jobs, shards and sessions."""
