"""The process that runs the runtime under test.

It may run in another interpreter (Python 3.9 or later) that has only NumPy and the runtime, so it
imports nothing else of opdiff, and speaks the protocol of docs/protocol.md.
"""
