"""One measurement in a process of its own: `measure.py LIBRARY MODULE.WORK SIZE FOLDER`."""

import json
import resource
import sys
from importlib import import_module
from pathlib import Path

MEMORY_LIMIT = 12 * 2**30  # so that a side that grows too fast fails alone

if __name__ == "__main__":
    library, work, size, folder = sys.argv[1:]
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    module, name = work.split(".")
    print(json.dumps(getattr(import_module(module), name)(import_module(library), int(size), Path(folder))))
