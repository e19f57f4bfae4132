"""Time gradfit beside its fastest peers: `python -m benchmarks [MODULE[:SECTION] ...]`."""

import importlib
import sys
import warnings

from benchmarks.harness import HEADER

warnings.filterwarnings("ignore", module="sklearn|statsmodels|scipy|glum|skglm")
print(HEADER)
for name in sys.argv[1:]:
    module, _, section = name.partition(":")
    for row in getattr(importlib.import_module(f"benchmarks.{module}"), section or "rows")():
        print(row.line(), flush=True)
