"""Names for addresses, and addresses for names.

`mappings.Spaces` says what a process had mapped at a time. `modules.Modules` finds that very file, or none.
`resolver.Resolver` joins the two and gives `frame.Frame`s. `stored` keeps those in a trace.
"""
