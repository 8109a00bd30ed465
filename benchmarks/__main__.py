"""`python -m benchmarks [NAME...]` runs the named benchmarks, or all of them."""

import sys
from importlib import import_module

NAMES = [
    "transfer",
    "updates",
    "heads",
    "sac",
    "losses",
    "rainbow",
    "studies",
    "gpu",
    "encoding",
    "vision",
    "report",
    "commands",
]

if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        print(f"\n== {name}", flush=True)
        import_module(f"benchmarks.{name}").run()
