"""Find the name of an address, or the address of a name.

`mappings.Spaces` says what a process had mapped at a given time. `modules.Modules` finds the file behind such
a mapping. `resolver.Resolver` uses both to turn an address into a `frame.Frame`. `stored` writes those frames
into a trace, and reads them back.
"""
