"""Changes a module once it is imported, since importing torch in every process would be slow."""

import sys
from importlib.machinery import PathFinder


def after_import(name, change):
    class Finder:
        def find_spec(self, wanted, path, target=None):
            if wanted != name:
                return None
            spec = PathFinder.find_spec(name, path)
            run = spec.loader.exec_module

            def run_and_change(module):
                run(module)
                change(module)

            spec.loader.exec_module = run_and_change
            return spec

    sys.meta_path.insert(0, Finder())
