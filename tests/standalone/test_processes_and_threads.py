"""The predicts in new processes, after a fork and on many threads."""

import functools
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import problems
import pytest
import skillmodels_rs
from checks import assert_close, assert_identical
from child_process import run_python


def test_importing_changes_no_global_state():
    script = """
        import os, signal, threading, warnings
        import jax, numpy as np

        def state():
            return {
                "jax": dict(jax.config.values),
                "environment": dict(os.environ),
                "numpy": np.geterr(),
                "warnings": list(warnings.filters),
                "interrupt": signal.getsignal(signal.SIGINT),
                "threads": threading.active_count(),
                "skillmodels": "skillmodels" in sys.modules,
            }

        before = state()
        import skillmodels_rs
        after = state()
        # Parts of JAX that are imported late declare options of their own.
        after["jax"] = {name: after["jax"][name] for name in before["jax"]}
        result = [name for name in before if before[name] != after[name]]
        # JAX refuses this once its back end has started.
        jax.config.update("jax_num_cpu_devices", 2)
    """
    assert run_python(script, JAX_ENABLE_X64=None) == []


def test_bound_predicts_pickle_into_a_new_process():
    transitions = problems.curved, problems.row_mixing
    cases = [
        problems.linear(),
        *(problems.unscented(transition=t) for t in transitions),
    ]
    expected = [case.run() for case in cases]
    calls = [
        functools.partial(getattr(skillmodels_rs, c.step), **c.static, **c.arrays) for c in cases
    ]
    assert_close(run_python("result = [call() for call in given]", calls), expected)


def test_persistent_compilation_cache_serves_another_process(tmp_path):
    script = """
        import jax, problems
        from checks import with_gradient

        # A tape known by its place in a table would now be the wrong one.
        if given == "second":
            problems.unscented(transition=problems.affine).run()
        events = []
        jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
        problem = problems.unscented()
        values = jax.jit(with_gradient(problem.bind()))(problem.arrays)
        result = jax.device_get(values), {name.split("/")[-1] for name in events}
    """
    settings = {
        "JAX_COMPILATION_CACHE_DIR": tmp_path,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
        "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": -1,
    }
    first, _ = run_python(script, "first", **settings)
    second, events = run_python(script, "second", **settings)
    assert "cache_hits" in events
    assert "cache_misses" not in events
    assert_identical(second, first)


def test_same_bits_on_any_number_of_threads():
    script = """
        import hashlib
        import jax, problems, skillmodels_rs

        digest = hashlib.sha256()
        for build in problems.FUSED:
            problem = build(20_011, 4)

            def gradient(arrays):
                outputs, pull_back = jax.vjp(problem.bind(), arrays)
                return outputs, pull_back(outputs)

            results = problem.run(), jax.jit(gradient)(problem.arrays)
            for leaf in jax.tree.leaves(jax.device_get(results)):
                digest.update(leaf.tobytes())
        result = skillmodels_rs.info()["threads"], digest.hexdigest()
    """
    runs = dict(run_python(script, RAYON_NUM_THREADS=n) for n in (1, 2, 5))
    assert list(runs) == [1, 2, 5]
    assert len(set(runs.values())) == 1


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_cpu_affinity_limits_the_threads():
    script = """
        import os

        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        import skillmodels_rs
        result = skillmodels_rs.info()["threads"]
    """
    assert run_python(script, RAYON_NUM_THREADS=None) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_after_fork_fused_calls_work_and_others_recommend_spawn():
    script = """
        import multiprocessing
        import jax, problems

        # Large enough to start the thread pool, which the child does not inherit.
        cases = {
            "linear": problems.linear(20_000),
            "plain": problems.unscented(20_000),
            "jitted": problems.unscented(transition=jax.jit(problems.curved)),
            "unfused": problems.unfused(),
        }
        expected = {name: case.run() for name, case in cases.items()}
        cases["new"] = problems.unscented(7, transition=problems.affine)

        def attempt(name):
            try:
                return cases[name].run()
            except RuntimeError as error:
                return str(error)

        with multiprocessing.get_context("fork").Pool(1) as pool:
            actual = pool.map_async(attempt, cases).get(timeout=60)
        expected["new"] = cases["new"].run()
        result = dict(zip(cases, actual)), expected
    """
    actual, expected = run_python(script, RAYON_NUM_THREADS=2)
    assert "spawn" in actual.pop("unfused")
    del expected["unfused"]
    assert_identical(actual, expected)


def test_numpy_calls_from_many_threads():
    def case(k):
        # Each function is new, so that threads also meet while filling caches.
        transition = problems.after(lambda x: jnp.sin(x * (1 + k / 7)))
        build = problems.PREDICTS[k % 3] if k < 6 else problems.FUSED[k % 2]
        return build(3000 if k % 4 < 2 else 5, transition=transition, seed=k)

    cases = [case(k) for k in range(16)]
    with ThreadPoolExecutor(8) as pool:
        actual = list(pool.map(problems.Problem.run, cases * 2, timeout=120))
    assert_identical(actual, [problem.run() for problem in cases] * 2)


def test_numpy_call_lets_other_threads_run():
    problem = problems.linear(2000, 24)
    problem.run()
    ticks, done = [], threading.Event()

    def tick():
        while not done.is_set():
            ticks.append(None)
            time.sleep(1e-4)

    thread, interval = threading.Thread(target=tick), sys.getswitchinterval()
    # The interpreter now changes threads only when one gives up the GIL.
    sys.setswitchinterval(1000)
    try:
        thread.start()
        ticks.clear()
        for _ in range(50):
            problem.run()
            if ticks:
                break
        assert ticks
    finally:
        sys.setswitchinterval(interval)
        done.set()
        thread.join(timeout=60)
