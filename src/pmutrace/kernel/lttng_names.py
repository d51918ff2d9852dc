"""LTTng's names for the tracepoints that have another name in our traces."""

# LTTng has a prefix of its own for KVM's x86 events. The kernel has all of KVM's in one subsystem.
_KVM_X86 = """
entry exit hypercall hv_hypercall pio cpuid apic inj_virq inj_exception page_fault msr cr pic_set_irq apic_ipi
apic_accept_irq eoi pv_eoi nested_vmrun nested_intercepts nested_vmexit nested_vmexit_inject
nested_intr_vmexit invlpga skinit emulate_insn vcpu_match_mmio write_tsc_offset
update_master_clock track_tsc
"""
_NAMES = {f"kvm_{name}": f"kvm_x86_{name}" for name in _KVM_X86.split()}
# Maps the prefix of our name to that of LTTng's. The first one that matches is used.
_PREFIXES = {
    "compaction_mm_compaction_": "compaction_",
    "kvmmmu_kvm_mmu_": "kvm_mmu_",
    "kvmmmu_": "kvm_mmu_",
    "mm_vmscan_mm_": "mm_vmscan_",
    "net_netif_": "net_if_",
}


def of(event: str) -> str:
    """LTTng's name for one of our events. Usually the two are the same."""
    for ours, theirs in _PREFIXES.items():
        if event.startswith(ours):
            return theirs + event.removeprefix(ours)
    return _NAMES.get(event, event)
