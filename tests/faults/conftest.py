from concurrent.futures import ThreadPoolExecutor

import pytest

from faults.jobs import Job

AT_A_TIME = 3


@pytest.fixture(scope="module")
def started(request, tmp_path_factory):
    """Starts the jobs of this module's selected tests; tests that share a job share its run."""
    futures = {}
    pool = ThreadPoolExecutor(AT_A_TIME)
    for item in request.session.items:
        job = item.callspec.params.get("job") if hasattr(item, "callspec") else None
        if item.path == request.path and isinstance(job, Job) and job not in futures:
            futures[job] = pool.submit(job.run, tmp_path_factory.mktemp("job"))
    yield futures
    pool.shutdown(cancel_futures=True)


@pytest.fixture
def job(request, started):
    return started[request.param].result()
