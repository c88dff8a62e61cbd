import os
import threading
import time

import numpy as np
import pytest
from joblib import Parallel, delayed, effective_n_jobs, parallel_config

import nbray
from nbray.util.joblib import register_nbray


@pytest.fixture(autouse=True)
def backend(server):
    register_nbray()
    with parallel_config(backend="nbray"):
        yield


def test_calls_run_on_all_the_servers_cpus_in_order():
    assert effective_n_jobs(-1) == 2
    assert Parallel()(delayed(pow)(x, 2) for x in range(500)) == [x * x for x in range(500)]
    assert os.getpid() not in Parallel(return_as="generator")(delayed(os.getpid)() for _ in range(4))


def test_grid_search_gives_the_serial_result():
    from sklearn.datasets import load_digits
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    X, y = load_digits(return_X_y=True)
    grid = {"C": [0.1, 10], "gamma": [1e-4, 1e-3]}
    serial, parallel = (GridSearchCV(SVC(), grid, cv=3, n_jobs=n).fit(X[:600], y[:600]) for n in (1, -1))
    assert nbray.state.tasks(name="_fit_and_score")
    assert parallel.best_params_ == serial.best_params_
    for fold in range(3):
        assert np.array_equal(*(search.cv_results_[f"split{fold}_test_score"] for search in (serial, parallel)))


@pytest.mark.parametrize("make", [np.arange, lambda n: list(range(n))])
def test_a_large_shared_argument_is_sent_once(make, monkeypatch):
    from nbray.client.client import Client

    sizes, pack = [], Client.pack_serialized
    monkeypatch.setattr(Client, "pack_serialized", lambda *args: sizes.append(sum(args[1].sizes)) or pack(*args))
    shared = make(200_000)
    calls = (delayed(lambda a, i, extra: a[i] + extra["same"][i])(shared, i, extra={"same": shared}) for i in range(30))
    assert Parallel(batch_size=1)(calls) == list(range(0, 60, 2))
    assert len([size for size in sizes if size > 100_000]) == 1


def test_a_change_between_two_calls_reaches_the_workers():
    shared = np.zeros(100_000)
    with Parallel() as parallel:
        for value in (1, 2):
            shared[:] = value
            assert parallel(delayed(np.max)(shared) for _ in range(3)) == [value] * 3


def test_large_arguments_that_are_not_shared_are_not_confused():
    assert Parallel()(delayed(np.max)(np.full(100_000, x)) for x in range(40)) == list(range(40))


def test_an_error_stops_the_other_calls():
    with pytest.raises(ZeroDivisionError):
        Parallel()(delayed(lambda x: time.sleep(600 / x))(x) for x in [1, 0, 1, 1])
    with pytest.raises(TypeError, match="Cannot send"):
        Parallel()(delayed(id)(threading.Lock() if x == 20 else x) for x in range(30))


def test_it_works_in_a_task_that_holds_every_cpu():
    @nbray.remote(num_cpus=2)
    def parent():
        register_nbray()
        return Parallel(backend="nbray", n_jobs=2)(delayed(abs)(-x) for x in range(20))

    assert nbray.get(parent.remote()) == list(range(20))


def test_options_reach_the_tasks():
    with parallel_config(backend="nbray", num_cpus=2):
        (resources,) = Parallel()([delayed(lambda: nbray.get_runtime_context().get_assigned_resources())()])
    assert resources["CPU"] == 2
