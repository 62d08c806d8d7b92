"""Run the named benchmarks, or all, each in a fresh process so that none inherits another's memory or caches."""

import pkgutil
import subprocess
import sys
from pathlib import Path

NAMES = [
    module.name
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if module.name not in ("__main__", "peers", "tables", "timing", "truths")
]

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"No benchmark {', '.join(sorted(unknown))}. There are: {', '.join(NAMES)}.")
for name in sys.argv[1:] or NAMES:
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-c", f"from benchmarks.{name} import main; main()"], check=True)
