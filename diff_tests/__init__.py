"""The pytest suite that tests a runtime: `pytest --pyargs opdiff.diff_tests`."""
