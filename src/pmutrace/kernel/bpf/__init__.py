"""Assemble and load eBPF programs, without a compiler or libbpf."""
