"""What the runtime says: the protocol, the worker process and its adapters."""
