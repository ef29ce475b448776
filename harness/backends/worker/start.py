"""Run as a script: loads this folder as a package of its own and starts the worker."""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    here = os.path.dirname(os.path.abspath(__file__))
    # Our file names must not shadow the runtime's modules.
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    package = types.ModuleType("_opdiff_worker")
    package.__path__ = [here]
    sys.modules[package.__name__] = package
    importlib.import_module("_opdiff_worker.supervise").main(sys.argv[1], int(sys.argv[2]))
