"""A program that uses numpy, sqlite, json and asyncio for some CPU seconds, and prints how many it took."""

import asyncio
import json
import sqlite3
import sys
import time

import numpy

database = sqlite3.connect(":memory:")
database.execute("create table points (bucket integer, value real, note text)")


def summarize(seed):
    values = numpy.random.default_rng(seed).normal(size=5000)
    return numpy.sort(values)[::50].tolist(), float(numpy.abs(numpy.fft.rfft(values)).max())


async def handle(seed):
    values, peak = summarize(seed)
    await asyncio.sleep(0)
    rows = [(index % 7, value, json.dumps({"peak": peak})) for index, value in enumerate(values)]
    database.executemany("insert into points values (?, ?, ?)", rows)
    groups = database.execute("select bucket, avg(value), max(note) from points group by bucket").fetchall()
    return [json.loads(note) for _, _, note in groups]


async def serve(seconds):
    while time.process_time() < seconds:
        await asyncio.gather(*map(handle, range(5)))
        database.execute("delete from points")


asyncio.run(serve(float(sys.argv[1])))
print(time.process_time())
