"""A test's mocks do not affect the fixture and the marker."""


def test_mocks_fakes_and_deep_stacks_do_not_change_the_counts(project):
    project.write("""
        import builtins, gc, inspect, os, struct, threading, time
        from freezegun import freeze_time

        @pytest.fixture
        def forbidden(monkeypatch):
            called = []
            names = {
                builtins: "open", os: "open read close listdir lstat geteuid", os.path: "exists relpath",
                time: "monotonic clock_gettime_ns", struct: "pack Struct", gc: "collect freeze",
                threading: "enumerate", inspect: "isgenerator",
            }
            for module, words in names.items():
                for name in words.split():
                    monkeypatch.setattr(module, name, lambda *_, name=name, **__: called.append(name))
            yield
            monkeypatch.undo()
            assert called == []

        def test_fixture(forbidden, counters):
            counters(touch, 100)

        @pytest.mark.counter_budget({"page-faults": 110})
        def test_marker(forbidden):
            touch(100)

        def test_pyfakefs(fs, counters):
            counters(touch, 100)

        @freeze_time("2001-01-01")
        def test_freezegun(counters):
            counters(touch, 100)

        def test_deep(counters):
            def room(depth=0):
                try:
                    return room(depth + 1)
                except RecursionError:
                    return depth

            def descend(depth):
                return descend(depth - 1) if depth else counters(touch, 100)

            descend(room() - 4)
    """)
    result = project.run(plugins=["pyfakefs.pytest_plugin"], passed=5)
    assert [value for (_, event), value in result.counts.items() if event == "page-faults"] == [100] * 5
