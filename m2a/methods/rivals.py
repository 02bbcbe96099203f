"""The first release's name for `m2a.methods.baselines`, so that its imports keep working."""

import sys
from importlib import import_module
from pkgutil import iter_modules

from m2a.methods import baselines

for _name in (module.name for module in iter_modules(baselines.__path__)):
    sys.modules[f"{__name__}.{_name}"] = import_module(f"{baselines.__name__}.{_name}")
sys.modules[__name__] = baselines
