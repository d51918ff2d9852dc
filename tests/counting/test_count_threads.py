"""One `count` object among threads. On a free-threaded build they run at once."""

from concurrent.futures import ThreadPoolExecutor

from counted import touch

import pmutrace


def test_threads_that_share_one_object_each_get_their_own_count():
    counts = pmutrace.count("page-faults,task-clock")

    def work(pages):
        found = []
        for turn in range(500):
            with counts:
                touch(pages)
            found.append(counts["page-faults"].value)
            if turn % 50 == 0:
                counts.close()
        return sorted(found)[len(found) // 2]

    with ThreadPoolExecutor(4) as pool:
        results = [pool.submit(work, pages) for pages in (1, 3, 5, 7)]
        while not all(result.done() for result in results):
            assert counts["page-faults"].status in ("counted", "not-counted")
    assert [result.result() for result in results] == [1, 3, 5, 7]
