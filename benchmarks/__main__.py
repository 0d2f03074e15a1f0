"""Print each speed beside its goal: `python -m benchmarks [--all] [--quick]`.

`--all` adds the comparisons that take hours, and `--quick` makes each small.
"""

import subprocess
import sys
import time

GOALS = "paper distance apart composite ingest scoring applicability windows alerts driver scale"
OTHERS = """
    predict carpathians searches context pixels plots hectares replicates bootstrap autocorrelation
    forests drivers page workers whole
"""

failed, size = [], ["--quick"] * ("--quick" in sys.argv)
for name in (GOALS + OTHERS * ("--all" in sys.argv)).split():
    print(f"\n== {name}, from {time.strftime('%X')}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *size]).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
