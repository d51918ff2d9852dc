"""Access to the running machine: its system calls, its kernel's file systems, and the start of programs."""
