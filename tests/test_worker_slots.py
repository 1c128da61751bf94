import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from reband.inference.tiles import plan_tiles
from reband.models import Model, locate_model, model, runtime
from reband.models.worker_slots import acquire_worker_slot, get_contended_slot


def side_by_side(work):
    together = threading.Barrier(2, timeout=60)

    def run(_):
        with acquire_worker_slot():
            together.wait()
            result = work()
            together.wait()
        return result

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, range(2)))


def test_a_lone_tile_has_all_cores_and_two_have_a_lane_each():
    with acquire_worker_slot():
        assert get_contended_slot() is None
    assert sorted(side_by_side(get_contended_slot)) == [0, 1]


def test_a_failure_frees_its_lane():
    with pytest.raises(ZeroDivisionError), acquire_worker_slot():
        _ = 1 / 0
    assert sorted(side_by_side(get_contended_slot)) == [0, 1]


@pytest.mark.parametrize("name", ["colour-x1-white", "colour-x1-white.int8", "colour-x4-clean"])
@pytest.mark.parametrize(("room", "threads"), [(10**7, [4, 2, 2]), (10**3, [4])], ids=["light", "heavy"])
def test_lanes_share_the_cores_and_change_no_value(monkeypatch, name, room, threads):
    opened = []

    def noted(*arguments):
        session = runtime.open_session(*arguments)
        opened.append(session.get_session_options().intra_op_num_threads)
        return session

    monkeypatch.setattr(runtime, "count_usable_cores", lambda: 4)
    monkeypatch.setattr(runtime, "select_providers", lambda: [runtime.CPU])
    monkeypatch.setattr(model, "open_session", noted)
    monkeypatch.setattr(model, "MAX_ACTIVATION_SIZE", room)
    network, batch = Model(locate_model(name)), np.random.default_rng(0).random((1, 3, 96, 120), np.float32)
    for result in side_by_side(lambda: network(batch)):
        np.testing.assert_array_equal(result, network(batch))
    assert opened == threads


@pytest.mark.parametrize(("width", "count"), [(400, 1), (700, 2), (1200, 4)])
def test_the_plan_keeps_both_lanes_busy(width, count):
    assert len(plan_tiles(400, width, 400 * 480, 24, 24)) == count
