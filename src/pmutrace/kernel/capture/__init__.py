"""The BPF programs that capture a stack: Python frames, kernel frames and a copy of the C stack."""
