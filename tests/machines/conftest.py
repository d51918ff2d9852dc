import os

# These change the whole machine.
collect_ignore_glob = [] if "PMUTRACE_GUEST_KERNEL" in os.environ else ["test_guest_*.py"]
