"""Grading on a local Dask cluster."""

import subprocess
import time

from distributed import Client, LocalCluster

from classroom import FULL, RIGHT, Notebook, command

HEAD, BODY = RIGHT.splitlines()


def test_the_same_marks_and_confinement_with_a_worker_lost(course):
    slow = f"import time\n{HEAD}\n    time.sleep(0.03)\n{BODY}"
    for number in range(16):
        course.submit(f"s{number}", Notebook.solved().set("batchnorm_forward", slow))
    peeking = f"{HEAD}\n    open({str(course.source())!r})\n{BODY}"
    course.submit("peeking", Notebook.solved().set("batchnorm_forward", peeking))

    options = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        grade = command("bnlib", "grade", "--scheduler", cluster.scheduler_address)
        with subprocess.Popen(grade, cwd=course.root) as grader:
            while not (busy := [worker for worker, tasks in client.processing().items() if tasks]):
                assert grader.poll() is None
                time.sleep(0.05)
            nanny = next(
                each for each in cluster.workers.values() if each.worker_address == busy[0]
            )
            subprocess.run(["kill", "-9", str(nanny.pid)], check=True)
    assert grader.returncode == 0
    assert course.scores() == {f"s{number}": FULL for number in range(16)} | {"peeking": FULL - 3}
    assert "PermissionError" in course.feedback("peeking")


def test_a_lost_scheduler_gets_a_sentence_and_the_next_run_goes_on(course):
    slow = f"import time\ntime.sleep(0.5)\n{RIGHT}"
    for number in range(6):
        course.submit(f"s{number}", Notebook.solved().set("batchnorm_forward", slow))
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster:
        grade = command("bnlib", "grade", "--scheduler", cluster.scheduler_address)
        grader = subprocess.Popen(grade, cwd=course.root, stderr=subprocess.PIPE, text=True)
        while not cluster.scheduler.tasks:
            assert grader.poll() is None
            time.sleep(0.05)
        cluster.sync(cluster.scheduler.close)
        said = grader.communicate(timeout=200)[1]
    assert grader.returncode == 1
    assert "was lost" in said
    assert "Traceback" not in said
    course.grade()
    assert set(course.scores().values()) == {FULL}
