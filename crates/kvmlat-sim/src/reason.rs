//! The exits that the simulator takes, with each vendor's number and the kernel's name for it.

use crate::Vendor;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Nmi,
    Interrupt,
    Smi,
    InterruptWindow,
    Cpuid,
    Halt,
    NestedEntry,
    Io,
    MsrWrite,
    PageFault,
    Mmio,
    PreemptionTimer,
    ApicWrite,
}

/// VMX and SVM, in the order of [`Reason`]. SVM has no preemption timer; its last row is unused.
const TABLE: [[(u32, &str); 2]; Reason::COUNT] = [
    [(0, "EXCEPTION_NMI"), (0x61, "nmi")],
    [(1, "EXTERNAL_INTERRUPT"), (0x60, "interrupt")],
    [(6, "OTHER_SMI"), (0x62, "smi")],
    [(7, "INTERRUPT_WINDOW"), (0x64, "vintr")],
    [(10, "CPUID"), (0x72, "cpuid")],
    [(12, "HLT"), (0x78, "hlt")],
    [(24, "VMRESUME"), (0x80, "vmrun")],
    [(30, "IO_INSTRUCTION"), (0x7b, "io")],
    [(32, "MSR_WRITE"), (0x7c, "msr")],
    [(48, "EPT_VIOLATION"), (0x400, "npf")],
    [(49, "EPT_MISCONFIG"), (0x400, "npf")],
    [(52, "PREEMPTION_TIMER"), (0x60, "interrupt")],
    [(56, "APIC_WRITE"), (0x402, "avic_unaccelerated_access")],
];

impl Reason {
    pub const COUNT: usize = 13;

    pub fn code(self, vendor: Vendor) -> u32 {
        TABLE[self as usize][vendor as usize].0
    }

    pub fn name(self, vendor: Vendor) -> &'static str {
        TABLE[self as usize][vendor as usize].1
    }

    /// Every number and name, in the order of the variants.
    pub fn all(vendor: Vendor) -> impl Iterator<Item = (u32, &'static str)> {
        TABLE.iter().map(move |row| row[vendor as usize])
    }
}
