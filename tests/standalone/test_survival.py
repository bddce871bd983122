"""Nothing kills or hangs the interpreter, and XLA's structs are what we take them for."""

import shutil
import subprocess
import sys

import jax
import pytest
from child_process import run_python
from skillmodels_rs import _native


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_too_little_native_memory_is_a_memory_error():
    script = """
        import resource
        import numpy as np, problems, skillmodels_rs

        small = problems.linear(100_000)
        expected = small.run()
        # One row is 16 MB. A tile of such rows, with its scratch memory, is gigabytes.
        n, m = 64, 500
        beliefs = np.ones((1, m, n)), np.ones((1, m, n, n))
        arguments = *beliefs, np.ones(n), [], 1, [1], [[]], np.ones((1, m))
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**26, resource.RLIM_INFINITY))
        try:
            skillmodels_rs.kalman_update(*arguments)
        except MemoryError as error:
            result = str(error), (small.run()[1] == expected[1]).all()
    """
    message, still_works = run_python(script, MIMALLOC_ARENA_RESERVE=0)
    assert "too little memory" in message
    assert still_works


@pytest.mark.skipif(sys.platform == "win32", reason="needs a timer signal")
@pytest.mark.parametrize("n_threads", [1, 3])
def test_ctrl_c_stops_a_call_midway(n_threads):
    script = """
        import signal
        import jax, jax.numpy as jnp, numpy as np, problems

        def slow(x):
            for _ in range(2000):
                x = jnp.sin(x)
            return x

        # The whole call would take many minutes, which is past the child's time limit.
        problem = problems.unscented(1_000_000, transition=jax.jit(problems.after(slow)))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        result = 0
        for seconds in 1, 3:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            try:
                problem.run()
            except KeyboardInterrupt:
                result += 1
        assert np.isfinite(problems.linear(100_000).run()[0]).all()
    """
    assert run_python(script, timeout=90, RAYON_NUM_THREADS=n_threads) == 2


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_our_structs_match_jaxlibs_header():
    assert len(_native.XLA_ASSUMPTIONS) > 40
    checks = (f'static_assert({c} == {value}, "{c}");' for c, value in _native.XLA_ASSUMPTIONS)
    source = "\n".join(['#include "xla/ffi/api/c_api.h"', *checks])
    command = ["c++", "-fsyntax-only", "-x", "c++", "-I", jax.ffi.include_dir(), "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
