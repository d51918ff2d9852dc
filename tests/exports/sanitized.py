"""Export disordered and damaged traces with a build of native/perfetto that has the sanitizers.

The arguments are the folder that has the build, and the number of traces.
"""

import io
import random
import sys
from pathlib import Path

from analysis import disorder
from reader import fuzzing

from pmutrace.analysis.window import Window
from pmutrace.trace.reader import Reader


def main(folder, rounds):
    fuzzing.load("perfetto", folder)
    from pmutrace.export.perfetto.packets import protos
    from pmutrace.export.perfetto.timeline import Timeline

    for seed in range(int(rounds)):
        dice = random.Random(seed)
        writer, moves = (disorder.process if seed % 2 else disorder.machine)(dice)
        for _ in range(300):
            dice.choice(moves)()
        trace = writer.save(Path(folder, str(seed)))
        for stream in sorted(trace.glob("stream_*")):
            content = bytearray(stream.read_bytes())
            for _ in range(dice.choice([0, 10, 100])):
                content[dice.randrange(len(content))] = dice.choice([0, 0x7F, 0xFF])
            stream.write_bytes(content)
        for window in (Window(), Window(writer.now // 2)):
            Timeline(output := io.BytesIO(), lambda done: None).add(Reader(str(trace)), window)
            print(sum(p.HasField("track_event") for p in protos.Trace.FromString(output.getvalue()).packet))


if __name__ == "__main__":
    main(*sys.argv[1:])
