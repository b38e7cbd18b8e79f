import threading
import time

import pytest
import torch

from sonocad.parallel import ITEMS_PER_THREAD, each


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    assert torch.get_num_threads() == 2
    torch.set_num_threads(before)


def test_results_come_in_order_from_workers_with_one_pytorch_thread():
    assert list(each(lambda item: (item, torch.get_num_threads()), range(40))) == [(item, 1) for item in range(40)]


@pytest.mark.filterwarnings("default")
def test_workers_wait_for_a_slow_reader_and_end_with_it(recwarn):
    workers = {}
    results = each(lambda item: workers.setdefault(item, threading.current_thread()), range(1000))
    next(results)
    time.sleep(0.05)
    results.close()
    assert len(workers) <= 2 * ITEMS_PER_THREAD
    assert not any(worker.is_alive() for worker in workers.values())
    assert not recwarn.list


def test_an_error_keeps_its_type_and_no_work_goes_on_after_it():
    finished = []

    def work(item):
        time.sleep(0.1 if item else 0.03)
        finished.append(1 / item)

    with pytest.raises(ZeroDivisionError):
        list(each(work, range(2)))
    assert finished == [1]
