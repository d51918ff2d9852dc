"""eBPF with no compiler and no libbpf."""
