"""Runs a function from source: serve.py TEMPLATE FOLDER [--flask].

Python compiles a script on every start but caches a package, so the work is done in one.
"""

import sys

from qfaas_runtime.main import main, mount_package

if __name__ == "__main__":
    main()
elif len(sys.argv) >= 3:
    mount_package(sys.argv[2])  # A child of `multiprocessing` imports the function anew.
