"""Parquet holds every event, as pandas and DuckDB read it."""

import json
import os
import subprocess
from pathlib import Path

import duckdb
import pandas
import pyarrow.parquet
import pytest
from analysis import test_cluster
from analysis.synthetic import FAULTS, Process

from pmutrace import open_trace

from support import PMUTRACE, pmutrace

SAMPLES = Path(__file__).parents[1] / "reader/samples"
cluster = test_cluster.cluster


def export(output, *traces, **options):
    return pmutrace("export", *traces, "--format", "parquet", "-o", output, **options)


def fleet(tmp_path, *payloads):
    for number, payload in enumerate(payloads):
        app = Process(hostname=f"host{number}")
        app.work(number)
        app.emit("request", **payload)
        yield app.save(tmp_path / f"host{number}" / "trace")


@pytest.mark.parametrize("name", ["format-1", "lttng-ust-counters"])
def test_one_trace_is_one_file_with_the_readers_table(tmp_path, name):
    export(tmp_path / "out", SAMPLES / name)
    table, expected = pyarrow.parquet.read_table(tmp_path / "out"), open_trace(SAMPLES / name).to_arrow()
    assert len(table) > 0 and repr(table.to_pylist()) == repr(expected.to_pylist())
    counts = duckdb.execute("select count(*), min(timestamp) from read_parquet(?)", [str(tmp_path / "out")])
    assert counts.fetchall() == [(len(expected), expected["timestamp"][0].as_py())]


def test_what_was_not_counted_is_null_and_what_was_lost_is_recorded(tmp_path):
    app = Process()
    app.emit("a", n=1)
    app.lose(3)
    app.is_unread = True
    app.emit("a", n=2)
    assert "3 events were lost" in export(tmp_path / "out", app.save(tmp_path / "t")).stderr
    table = pyarrow.parquet.read_table(tmp_path / "out")
    assert table[FAULTS].to_pylist() == [7, None]
    facts = json.loads(table.schema.metadata[b"pmutrace"])
    assert (facts["format"], facts["lost"], facts["counters"][0]["spec"]) == (1, 3, "page-faults")


def test_many_traces_are_one_data_set_with_all_their_columns(tmp_path):
    traces = list(fleet(tmp_path, {"size": 1}, {"size": "big", "host": "db"}, {"size": 3, "share": 0.5}))
    export(tmp_path / "out", *traces)
    frame = pandas.read_parquet(tmp_path / "out")
    assert list(frame["trace"]) == list(map(str, traces))
    assert frame["share"].dropna().tolist() == [0.5]
    columns = f'host, "fields.host", size, "size.string", {FAULTS}'
    assert duckdb.sql(f"select {columns} from '{tmp_path}/out/*.parquet' order by host").fetchall() == [
        ("host0", None, 1, None, 7),
        ("host1", "db", None, "big", 8),
        ("host2", None, 3, None, 9),
    ]
    assert "new or empty folder" in export(tmp_path / "out", *traces, check=1).stderr


def test_a_damaged_trace_gives_what_is_intact(tmp_path):
    app = Process()
    for number in range(10):
        app.emit("a", n=number)
    stream = app.save(tmp_path / "t") / "stream_0"
    os.truncate(stream, stream.stat().st_size - 5)
    assert f"{stream}: damaged at offset" in export(tmp_path / "out", tmp_path / "t", check=4).stderr
    assert pyarrow.parquet.read_table(tmp_path / "out")["n"].to_pylist() == list(range(9))


@pytest.fixture
def held_while_writing(monkeypatch):
    """Make the workers wait with a file half written, until the test lets them go on."""
    script = """
import os, pathlib, time
from pmutrace.export import parquet

def held(*arguments, writer=parquet.pyarrow.parquet.ParquetWriter, **options):
    here = pathlib.Path(__file__).parent
    (here / f"busy-{os.getpid()}").touch()
    while not (here / "go").exists():
        time.sleep(0.02)
    return writer(*arguments, **options)

parquet.pyarrow.parquet.ParquetWriter = held
"""
    monkeypatch.setattr(test_cluster, "PRELOAD", script)


def test_a_cluster_gives_the_local_files_though_a_worker_dies(held_while_writing, cluster, tmp_path):
    address, workers = cluster
    traces = list(fleet(tmp_path, *({f"field{number}": number} for number in range(6))))
    (traces[2] / "metadata").write_text("no metadata")
    assert f"left out {traces[2]}" in export(tmp_path / "local", *traces, check=4).stderr
    options = ["--format", "parquet", "-o", "remote", "--scheduler", address]
    command = [*PMUTRACE, "export", *traces, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=tmp_path) as remote:
        try:
            test_cluster.wait_for(lambda: all((tmp_path / f"busy-{w.pid}").exists() for w in workers))
            workers[0].kill()
            (tmp_path / "go").touch()
            _, errors = remote.communicate(timeout=120)
        finally:
            remote.kill()
    assert remote.returncode == 4 and f"left out {traces[2]}" in errors
    local, made = ({f.name: f.read_bytes() for f in (tmp_path / n).iterdir()} for n in ("local", "remote"))
    assert len(local) == 5 and made == local
