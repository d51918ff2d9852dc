"""A provider that is loaded again and again is recorded each time, and takes no more memory."""

from native.building import NEEDS_LTTNG_UST, build, record

from support import view

pytestmark = NEEDS_LTTNG_UST


def test_loading_a_provider_again_leaks_nothing(plugin, tmp_path):
    done = record(tmp_path / "t", "--native", build("reloading.c", tmp_path / "host", "-ldl"), plugin)
    assert [event["fields"]["n"] for event in view(tmp_path / "t")] == [7] * 1000
    assert int(done.stdout) < 100
