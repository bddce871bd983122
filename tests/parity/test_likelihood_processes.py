"""The likelihood in other processes: pickled, forked, distributed and interrupted."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import cases
import pytest
from checks import assert_close, assert_identical
from child_process import run_python
from entries import accelerated, ours

FUNCTIONS = "loglike", "loglikeobs", "loglike_and_gradient", "scores"


def test_pickled_and_forked_functions_give_the_same_bits_on_any_number_of_threads():
    script = """
        import multiprocessing, os
        import skillmodels_rs

        def evaluate():
            values = [function(params) for function, params in given["fused"]]
            return skillmodels_rs.info()["threads"], values

        # The parent's threads are running when it forks, and each child starts its own.
        runs = [evaluate()]
        for n_threads in (1, 5):
            os.environ["RAYON_NUM_THREADS"] = str(n_threads)
            with multiprocessing.get_context("fork").Pool(1) as pool:
                runs.append(pool.apply_async(evaluate).get(timeout=60))
        result = dict(runs), [function(params) for function, params in given["other"]]
    """
    given = {"fused": [], "other": []}
    for entry, path in ((accelerated, "linear"), (ours, "fused")):
        case = cases.small(path, 6007, n_mixtures=2, attrition=0.2)
        inputs = entry(case)
        given["fused"] += [(inputs[name], case.params) for name in FUNCTIONS]
    unfused = cases.small("unfused")
    given["other"] = [(ours(unfused)["loglikeobs"], unfused.params)]
    expected = [function(params) for function, params in given["fused"]]

    runs, other = run_python(script, given, RAYON_NUM_THREADS=3)
    assert list(runs) == [3, 1, 5]
    for values in runs.values():
        assert_identical(values, expected)
    assert_close(other, [unfused.textbook.contributions])


def test_calls_from_many_threads():
    case = cases.small(n_obs=500)
    function = ours(case)["loglike_and_gradient"]
    # Each order of the rows has to be matched anew.
    points = [(case.params * (1 + k / 100)).sample(frac=1, random_state=k) for k in range(8)]
    expected = [function(params) for params in points]
    with ThreadPoolExecutor(4) as pool:
        assert_identical(list(pool.map(function, points * 8, timeout=120)), expected * 8)


def test_two_processes_equal_one_device():
    script = """
        import os
        import jax

        address, rank, task = given
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=rank,
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
        # Gloo prints to the stream that carries the result.
        stdout = os.dup(1)
        os.dup2(2, 1)

        # Importing skillmodels starts JAX's back end, so it has to wait until now.
        import entries

        case, names = pickle.loads(task)
        mesh = jax.sharding.Mesh(jax.devices(), ("individuals",))
        assert (mesh.size, len(mesh.local_devices)) == (2, 1)
        inputs = entries.ours(case, mesh=mesh)
        result = [inputs[name](case.params) for name in names]
        jax.distributed.shutdown()
        sys.stdout = os.fdopen(stdout, "w")
    """
    case = cases.small(n_mixtures=2, attrition=0.3)
    task = pickle.dumps((case, FUNCTIONS))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    settings = {name: None for name in os.environ if name.lower().endswith("_proxy")}
    settings |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": 1}
    with ThreadPoolExecutor(2) as pool:
        children = [
            pool.submit(run_python, script, (address, k, task), **settings) for k in range(2)
        ]

    inputs = ours(case)
    expected = [inputs[name](case.params) for name in FUNCTIONS]
    for child in children:
        assert_close(child.result(), expected, 1e-12)


@pytest.mark.parametrize("filter_only", [False, True])
def test_ctrl_c_stops_a_fit(filter_only):
    script = f"""
        import signal, sys
        import skillmodels, skillmodels_rs
        from models import Design
        from skillmodels_rs._fit import search
        from skillmodels_rs._skillmodels.likelihood import Likelihood

        # A test runner in the background passes on that the signal is ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        place = (Likelihood, "loglike_and_gradient") if {filter_only} else (search, "maximize")
        evaluate, calls = getattr(*place), []

        def held_in_the_filter(*arguments):
            calls.append(evaluate(*arguments))
            print("fitting", flush=True)
            while True:
                evaluate(*arguments)

        setattr(*place, held_in_the_filter)
        spec, data, params = Design(5000, ("translog", "linear"))()
        options = skillmodels.CHSEstimationOptions(start_params_strategy="none")
        skillmodels_rs.accelerate(filter_only={filter_only})
        try:
            skillmodels.estimate_chs(spec, data, options, params)
        except KeyboardInterrupt:
            print("interrupted in call", len(calls))
    """
    with subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(script)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    ) as child:
        try:
            assert child.stdout.readline() == "fitting\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "interrupted in call 1\n"
        finally:
            child.kill()
