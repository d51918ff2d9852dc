"""The user domain: what a traced Python program imports, and how a recorder finishes the files that it wrote.

A traced program imports only decorators, logs and providers. They import no module that the program could
have its own version of, not even `__future__`.
"""
