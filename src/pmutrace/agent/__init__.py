"""The user domain: the modules that a traced Python program imports, and a recorder's work on its files.

A traced program imports only `decorators`, `logs` and `providers`. These three import no module that the
program could have its own version of, not even `__future__`. The other modules run in the recorder.
"""
