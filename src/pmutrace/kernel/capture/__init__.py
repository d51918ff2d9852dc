"""The BPF programs that capture a stack: Python frames, kernel frames and a copy of the C stack.

`stage` explains how the programs work together. `capturer` is the recorder's side.
"""
