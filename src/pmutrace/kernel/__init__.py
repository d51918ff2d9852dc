"""The kernel domain: record kernel events with BPF programs that are generated for each recording.

`recorder` runs a recording. `selection` turns its rules into sources of events, `channel` compiles those into
programs, and `emit` generates the code that writes one event. `frame` lists the registers and stack slots
that all programs share.

Filters, probes, system calls and stacks are imported only when a recording uses them, because `record` has a
target for its start-up time.
"""
