"""Run a script in a new interpreter, for what a process can do only once."""

import os
import pickle
import subprocess
import sys
import textwrap

_PROLOGUE = "import pickle, sys\ngiven = pickle.load(sys.stdin.buffer)\n"
_EPILOGUE = "\nsys.stdout.buffer.write(pickle.dumps(result))\n"


def run_python(script, given=None, timeout=180, **environment):
    """Run `script`, which can read `given`, and return what it names `result`.

    The child imports what this process can, and has 64-bit mode on. A variable
    whose value is None is taken out of its environment.
    """
    defaults = {"PYTHONPATH": os.pathsep.join(sys.path), "JAX_ENABLE_X64": 1}
    variables = {**os.environ, **defaults, **environment}
    child = subprocess.run(
        [sys.executable, "-c", _PROLOGUE + textwrap.dedent(script) + _EPILOGUE],
        input=pickle.dumps(given),
        env={name: str(v) for name, v in variables.items() if v is not None},
        capture_output=True,
        timeout=timeout,
        check=False,
    )
    assert child.returncode == 0, child.stderr.decode(errors="replace")
    return pickle.loads(child.stdout)
