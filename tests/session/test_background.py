"""A process that goes to the background closes the descriptors that it inherited."""

import support


def test_detaching_closes_the_highest_descriptor_and_tries_no_number_above_it():
    source = """
        import os
        from pmutrace.session import background
        os.dup2(2, 500)
        plain, ends = os.closerange, []
        os.closerange = lambda low, high: (ends.append(high), plain(low, min(high, 1000)))
        background.detach(1, 2)
        print(ends, os.path.exists("/proc/self/fd/500"))
    """
    assert support.run(*support.python(source)).stdout == "[501] False\n"
