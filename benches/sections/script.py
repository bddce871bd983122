"""A whole script in a new process, from its first import to a printed table."""

import statistics
import subprocess
import sys
from pathlib import Path

from harness import Options, number, print_table, progress

STAGES = {
    "import skillmodels": "import skillmodels",
    "import skillmodels_rs, and accelerate": "import skillmodels_rs; skillmodels_rs.accelerate()",
    "read the data": "import workloads; spec, data = workloads.MODEL2, workloads.chs_data()",
    "fit": "result = skillmodels.estimate_chs(spec, data, require_initial_anchors=False)",
    "print the table": "print(result.likelihood_result.summary(), file=sys.stderr)",
}


def _seconds() -> list[float]:
    lines = [f"t = now(); {code}; print(now() - t)" for code in STAGES.values()]
    script = "\n".join(["import sys; from time import perf_counter as now", *lines])
    folder = Path(__file__).parents[1]
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, capture_output=True, check=True
    )
    return list(map(float, done.stdout.split()))


def run(options: Options) -> None:
    progress("A whole script")
    runs = [_seconds() for _ in range(1 if options.quick else 7)]
    medians = [statistics.median(stage) for stage in zip(*runs, strict=True)]
    rows = [
        [name, number(seconds)]
        for name, seconds in zip([*STAGES, "all"], [*medians, sum(medians)], strict=True)
    ]
    print_table("A script that fits chs (s)", ["stage", "time"], rows)
