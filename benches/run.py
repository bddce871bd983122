"""Time skillmodels-rs beside skillmodels and tuned JAX, and print Markdown tables.

Every ratio comes from one run. The exit status is 1 if contenders disagree; a missed
speed target is only marked in its table.
"""

import argparse
import importlib
import os
import platform
import time
import warnings
from importlib.metadata import version

DEFAULT_SECTIONS = (
    "predict",
    "update",
    "scaling",
    "memory",
    "likelihood",
    "linear",
    "interfaces",
    "reading",
    "limits",
    "fit",
    "script",
)
SECTIONS = (
    *DEFAULT_SECTIONS,
    "maxima",
    "starts",
    "coverage",
    "limited",
    "policies",
    "threads",
    "gpu",
)
FLAGS = {
    "--quick": "a few small cases, to see that all runs",
    "--full": "also run tuned JAX, which compiles slowly, where no target needs it",
    "--ours-only": "skip the baselines",
    "--plot": "write docs/speedup.svg from the likelihood section",
}


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        choices=SECTIONS,
        metavar="section",
        help=f"any of {', '.join(SECTIONS)}; by default all but the last seven",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        default=(),
        metavar="NAME",
        help="cases whose name has all the words of a NAME: chs, or translog,n=4",
    )
    for flag, description in FLAGS.items():
        parser.add_argument(flag, action="store_true", help=description)
    return parser.parse_args()


def main() -> None:
    arguments = vars(_parse_arguments())
    sections = arguments.pop("sections") or DEFAULT_SECTIONS
    # JAX reads this once, so it is imported afterwards. Child processes need the GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # skillmodels' start values warn once for each parameter.
    warnings.filterwarnings("ignore", "indexing past lexsort depth")
    import skillmodels_rs
    from harness import Options, progress

    options, info = Options(**arguments), skillmodels_rs.info()
    versions = ", ".join(f"{name} {version(name)}" for name in ("skillmodels", "jax"))
    print(
        f"{platform.system()} {platform.machine()}, {info['instruction_set']}, "
        f"{info['threads']} threads, devices: {info['devices']}; {versions}."
    )
    for section in sections:
        start = time.perf_counter()
        importlib.import_module(f"sections.{section}").run(options)
        progress(f"{section} took {time.perf_counter() - start:.0f} s")
    if options.disagreements:
        raise SystemExit("\n".join(["Results disagree:", *options.disagreements]))


if __name__ == "__main__":
    main()
