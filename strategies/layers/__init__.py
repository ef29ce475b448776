"""Cases of the sizes that deployed networks have, where runtimes pick their tuned kernels."""
