"""`accelerate` in worker processes, and set-up after a fork."""

import os

import cases
import numpy as np
import pytest
from checks import assert_close
from child_process import run_python

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

CASE = cases.small("linear")


def test_tasks_run_in_the_mode_in_which_they_were_submitted():
    script = """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        import estimagic, joblib, pandas as pd, skillmodels_rs
        from joblib.externals import loky
        from worker_tasks import built_by, has_imported_us, mode, remember_mode, remembered

        def in_joblib(function, *args):
            return joblib.Parallel(2)(joblib.delayed(function)(*args) for _ in range(1))[0]

        def by_each_method(pool):
            one = [None]
            return {
                pool.apply(mode),
                pool.apply_async(func=mode).get(),
                *pool.map(mode, one),
                *pool.map_async(mode, one).get(),
                *pool.imap(mode, one),
                *pool.imap_unordered(mode, one, 2),
                *pool.starmap(mode, [()]),
                *pool.starmap_async(mode, [()]).get(),
            }

        spawn, server, fork = map(multiprocessing.get_context, ("spawn", "forkserver", "fork"))
        result = {}
        old, untouched = server.Pool(1), spawn.Pool(1)
        in_joblib(has_imported_us)
        with skillmodels_rs.accelerate():
            forked = fork.Pool(1, remember_mode)
            young = ProcessPoolExecutor(1, spawn, remember_mode)
            forked_loky = loky.ProcessPoolExecutor(1, context=fork)
            result["initialisers"] = {forked.apply(remembered), young.submit(remembered).result()}
            result["during"] = {
                *by_each_method(old),
                *by_each_method(forked),
                forked_loky.submit(mode).result(),
            }
            result["builders"] = {
                old.apply(built_by, given),
                young.submit(built_by, *given).result(),
                in_joblib(built_by, *given),
            }
            result["bootstrap"] = estimagic.bootstrap(
                lambda _: float(mode() == "fit"), pd.Series(range(4)), n_draws=4, n_cores=2
            ).outcomes
            ours, theirs = fork.Pipe()
            process = fork.Process(target=lambda: theirs.send(mode()))
            process.start()
            result["process"] = ours.recv()
            process.join()
            with skillmodels_rs.accelerate(predict_only=True):
                result["nested"] = {old.apply(mode), young.submit(mode).result(), in_joblib(mode)}
            lazy = joblib.Parallel(2, return_as="generator")(
                joblib.delayed(mode)() for _ in range(20)
            )
        result["lazy"] = set(lazy)
        result["after"] = {
            *by_each_method(old),
            *by_each_method(forked),
            young.submit(mode).result(),
            forked_loky.submit(mode).result(),
            in_joblib(mode),
        }
        result["imported"] = untouched.apply(has_imported_us)
        with fork.Pool(1, skillmodels_rs.accelerate) as own:
            result["own call"] = own.apply(mode)
        young.shutdown()
        forked_loky.shutdown()
    """
    assert run_python(script, (CASE.spec, CASE.data, CASE.options), timeout=400) == {
        "initialisers": {"fit"},
        "during": {"fit"},
        "builders": {"skillmodels_rs"},
        "bootstrap": [1.0] * 4,
        "process": "fit",
        "nested": {"predict"},
        "lazy": {"fit"},
        "after": {"off"},
        "imported": False,
        "own call": "fit",
    }


def test_a_worker_imports_what_its_own_code_does_and_the_patches_do_not_show():
    script = """
        import functools, inspect, multiprocessing, pickle
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing.pool import Pool
        import joblib, skillmodels_rs, worker_tasks as tasks
        from joblib.externals import loky

        def signatures():
            methods = Pool.map, joblib.Parallel.__call__, multiprocessing.Process.start
            return [str(inspect.signature(method)) for method in methods]

        before, spawn = signatures(), multiprocessing.get_context("spawn")
        skillmodels_rs.accelerate()
        assert signatures() == before
        with ProcessPoolExecutor(1, spawn, tasks.ask_for_devices, [3]) as pool:
            result = [pool.submit(task).result() for task in (tasks.heavy_modules, tasks.n_devices)]
            # Our own code is the first to import skillmodels here.
            stored = pickle.dumps(skillmodels_rs.FitResult)
            assert pool.submit(pickle.loads, stored).result() is skillmodels_rs.FitResult
            result.append(pool.submit(tasks.built_by, *given).result())
        result += joblib.Parallel(1)(iterable=[joblib.delayed(tasks.mode)()])
        with loky.ProcessPoolExecutor(1) as pool:
            result.append(pool.submit(fn=tasks.mode).result())
        process = spawn.Process()
        process.run = own = functools.partial(sys.exit, 7)
        process.start()
        process.join()
        result += [process.exitcode, process.run is own]
    """
    found = run_python(script, (CASE.spec, CASE.data, CASE.options), timeout=200)
    assert found == [set(), 3, "skillmodels_rs", "fit", "fit", 7, True]


def test_set_up_after_a_fork_works_or_recommends_spawn():
    script = """
        import multiprocessing
        from dataclasses import replace
        import jax, numpy as np, skillmodels as sm

        (spec, data, params, options), fused, unfused, corrected = given
        jax.jit(lambda x: x @ x)(np.ones((300, 300))).block_until_ready()

        def attempt(name):
            import skillmodels_rs as rs

            def value(spec=spec, strategy="none", entry=rs, **more):
                chosen = replace(options, start_params_strategy=strategy)
                inputs = entry.get_maximization_inputs(spec, data, chs_options=chosen, **more)
                return inputs["loglike"](params.reindex(inputs["params_template"].index).fillna(0))

            def under(call, **how):
                with rs.accelerate(**how):
                    return call()

            def untested():
                sm.__version__ = "9.0"
                return value()

            try:
                return {
                    "linear": value,
                    "fused": lambda: value(fused),
                    "accelerated": lambda: under(lambda: value(entry=sm)),
                    "spearman": lambda: value(strategy="spearman"),
                    "amn": lambda: value(strategy="amn"),
                    "their amn": lambda: under(
                        lambda: value(strategy="amn", entry=sm), filter_only=True
                    ),
                    "unfused": lambda: value(unfused),
                    "mesh": lambda: value(mesh=jax.sharding.Mesh(jax.devices(), ("rows",))),
                    "control function": lambda: value(corrected),
                    "its predict": lambda: rs.make_predict(corrected),
                    "predict only": lambda: under(lambda: value(entry=sm), predict_only=True),
                    "states": lambda: under(
                        lambda: sm.get_individual_states_from_params(spec, data, params)
                    ),
                    "make_loglikeobs": lambda: rs.make_loglikeobs(spec, data),
                    "compare": lambda: rs.compare(spec, data, params),
                    "untested": untested,
                }[name]()
            except RuntimeError as error:
                return str(error)

        def attempts():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return {name: pool.apply_async(attempt, [name]).get(60) for name in NAMES}

        assert "skillmodels_rs" not in sys.modules
        first_imported_in_the_child = attempts()
        import skillmodels_rs
        result = first_imported_in_the_child, attempts()
    """
    working = ["linear", "fused", "accelerated", "spearman", "amn"]
    refused = ["their amn", "unfused", "mesh", "control function", "its predict"]
    refused += ["predict only", "make_loglikeobs", "compare", "untested"]
    case = cases.small("linear", 100, n_observed=1)
    given = (
        (case.spec, case.data, case.params, case.options),
        cases.with_transition(case.spec, f0="translog"),
        cases.with_transition(case.spec, f0=cases.ranked),
        cases.endogenous(case.spec, corrected=True),
    )
    for results in run_python(script.replace("NAMES", repr([*working, "states", *refused])), given):
        for name in working:
            assert_close(results[name], float(case.textbook.contributions.sum()))
        states = results["states"]["unanchored_states"]["states"][["f0", "f1"]]
        assert_close(states.to_numpy(), np.concatenate(list(case.textbook.states.values())))
        assert [name for name in refused if "spawn" not in str(results[name])] == []


@pytest.mark.skipif(not os.path.exists("/proc/self/stat"), reason="needs Linux")
def test_jax_that_first_starts_after_the_fork_can_be_used():
    script = """
        import multiprocessing
        import skillmodels_rs

        def run():
            import problems
            return problems.unfused().run(), problems.unscented().run()

        with multiprocessing.get_context("fork").Pool(1) as pool:
            result = pool.apply_async(run).get(60)
    """
    assert_close(*run_python(script))
