//! Exit reasons: their class, their name in the recording's own table, and their meaning.

use kvmlat_model::cause::{Access, Label};
use rustc_hash::FxHashMap;

use super::names::{Name, Names};

/// Pairs of reason and subject kept apart. Beyond this, new subjects count under their reason alone.
const MAX_DETAILS: usize = 512;
/// Distinct reasons kept. A processor has fewer than 200.
const MAX_REASONS: usize = 512;

/// The virtualisation extension that numbers an exit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Isa {
    Vmx,
    Svm,
    /// An arm64 exception type: an interrupt or an error.
    Arm,
    /// An arm64 trap, numbered by its exception class.
    ArmTrap,
    /// An architecture whose reasons we only name.
    Other,
    /// An x86 exit that is neither Intel's nor AMD's, so that no table has its name.
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ExitCode {
    pub isa: Isa,
    pub number: u32,
}

/// What the analysis needs to know of a reason.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ExitClass {
    Halt,
    Interrupt,
    Msr,
    Apic,
    Memory,
    Port,
    Smi,
    /// PAUSE, WFE, MONITOR or MWAIT, with which a guest waits in a loop.
    Spin,
    #[default]
    Other,
}

impl ExitClass {
    /// Whether KVM handles such an exit to its end without sleeping or calling on the VMM.
    pub fn never_blocks(self) -> bool {
        matches!(self, Self::Interrupt | Self::Msr | Self::Apic)
    }

    /// Whether an exit of this class can be about `access`, and not merely have logged it in passing.
    pub fn can_be_about(self, access: Access) -> bool {
        match access {
            Access::Msr(_) => self == Self::Msr,
            Access::Apic(_) => matches!(self, Self::Apic | Self::Memory),
            Access::Address(_) | Access::Arm64Address(_) | Access::Fault => self == Self::Memory,
            Access::Port(_) => self == Self::Port,
            Access::WaitForEvent => self == Self::Halt,
            Access::Vector(_) => true,
        }
    }
}

impl ExitCode {
    pub const VMX_PREEMPTION_TIMER: Self = Self { isa: Isa::Vmx, number: 52 };

    /// The code in the fields `isa` and `exit_reason` of x86's `kvm_exit`. Old kernels have no `isa`.
    pub(super) fn of_x86(isa: Option<u64>, number: u32) -> Self {
        // VMX has its reason in the low 16 bits and flags from bit 25 on. The bits between are always 0.
        const VMX_REASON: u32 = 0xffff;
        const VMX_UNUSED: u32 = 0x01ff_0000;
        match isa {
            None | Some(1) if number & VMX_UNUSED == 0 => Self { isa: Isa::Vmx, number: number & VMX_REASON },
            Some(2) => Self { isa: Isa::Svm, number },
            _ => Self { isa: Isa::Unknown, number },
        }
    }

    pub fn class(self) -> ExitClass {
        self.facts().0
    }

    /// Whether Intel's KVM may re-enter from it with interrupts still off.
    pub fn has_fast_path(self) -> bool {
        self.isa == Isa::Vmx && matches!(self.number, 32 | 52)
    }

    /// Whether the `error_code` of its `kvm_page_fault` is that of an instruction fetch. Intel's is the exit's
    /// qualification.
    pub fn is_fetch(self, error_code: u64) -> bool {
        let bit = if self.isa == Isa::Vmx { 2 } else { 4 };
        error_code >> bit & 1 == 1
    }

    fn facts(self) -> (ExitClass, Option<&'static str>) {
        use ExitClass::{Apic, Halt, Interrupt, Memory, Msr, Other, Port, Smi, Spin};
        use Isa::{Arm, ArmTrap, Svm, Vmx};
        let (class, meaning) = match (self.isa, self.number) {
            (Vmx, 12) | (Svm, 0x78 | 0xa6) | (ArmTrap, 0x01) => (Halt, "the guest was idle"),
            (Vmx, 1) | (Svm, 0x60) | (Arm, 0) => (Interrupt, "a host interrupt arrived"),
            (Vmx, 0) => (Interrupt, "a host NMI, or a trapped exception"),
            (Svm, 0x61) => (Interrupt, "a host NMI arrived"),
            (Vmx, 5 | 6) | (Svm, 0x62) => (Smi, "firmware took the CPU"),
            (Vmx, 7 | 8) | (Svm, 0x64 | 0x74) => (Other, "a waiting interrupt got in"),
            (Vmx, 10) | (Svm, 0x72) => (Other, "the guest queried its CPU"),
            (Vmx, 15) | (Svm, 0x6f) => (Other, "performance counter read"),
            (Vmx, 16 | 51) | (Svm, 0x6e | 0x87) => (Other, "trapped TSC read"),
            (Vmx, 18) | (Svm, 0x81) | (ArmTrap, 0x16 | 0x17) => (Other, "a call to the hypervisor"),
            (Vmx, 19..=27 | 50 | 53) | (Svm, 0x80 | 0x82..=0x85) => (Other, "the guest runs a guest of its own"),
            (Vmx, 28) | (Svm, 0x00..=0x1f | 0x65) => (Other, "control register access"),
            (Vmx, 29) | (Svm, 0x20..=0x3f) => (Other, "debug register access"),
            (Svm, 0x40..=0x5f) => (Other, "a trapped exception"),
            (Vmx, 30) | (Svm, 0x7b) => (Port, "emulated device port"),
            (Vmx, 31 | 84) => (Msr, "the guest read an MSR"),
            (Vmx, 32 | 85) => (Msr, "timer or IPI, mostly"),
            (Svm, 0x7c) => (Msr, "timer or IPI, mostly"),
            (Vmx, 36 | 39) | (Svm, 0x8a | 0x8b) => (Spin, "MONITOR or MWAIT, run as a no-op"),
            (Vmx, 40) | (Svm, 0x77) => (Spin, "the guest was spinning"),
            (Vmx, 43) => (Other, "the guest lowered its priority"),
            (Vmx, 44) | (Svm, 0x402) => (Apic, "emulated APIC access"),
            (Vmx, 45) => (Other, "a device interrupt ended"),
            (Vmx, 48) => (Memory, "unmapped guest memory"),
            (Vmx, 49) => (Memory, "emulated device access"),
            (Svm, 0x400) | (ArmTrap, 0x20 | 0x24) => (Memory, "device or unmapped memory"),
            (Vmx, 52) => (Other, "the guest's timer expired"),
            (Vmx, 54) | (Svm, 0x89) => (Other, "cache flush"),
            (Vmx, 55) | (Svm, 0x8d) | (ArmTrap, 0x07 | 0x19) => (Other, "floating-point state change"),
            (Vmx, 56) => (Apic, "timer or IPI, mostly"),
            (Svm, 0x401) => (Apic, "an IPI that needs KVM's help"),
            (Vmx, 62) => (Other, "the dirty-page log is full"),
            (Vmx, 74) | (Svm, 0xa5) => (Other, "the guest locked the bus"),
            (ArmTrap, 0x18) => (Other, "system register access, or IPI"),
            _ => return (Other, None),
        };
        (class, Some(meaning))
    }

    /// What `kvm_exit` itself says the exit is about.
    pub(super) fn access(self, info1: Option<u64>, intr_info: Option<u64>) -> Option<Access> {
        const VECTOR_IS_VALID: u64 = 1 << 31;
        Some(match (self.isa, self.class(), info1, intr_info) {
            (Isa::Vmx, ExitClass::Apic, Some(info), _) => Access::Apic(info as u32 & 0xff0),
            (Isa::Vmx | Isa::Svm, ExitClass::Port, Some(info), _) => Access::Port((info >> 16) as u16),
            (Isa::Vmx, ExitClass::Interrupt, _, Some(info)) if info & VECTOR_IS_VALID != 0 => {
                Access::Vector(info as u8)
            }
            _ => return None,
        })
    }
}

/// A reason together with its subject. The default stands for an exit that has no name yet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ExitId(u32);

impl ExitId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ExitKind {
    pub reason: Name,
    pub detail: Name,
    pub class: ExitClass,
    pub meaning: Option<&'static str>,
    /// Whether `detail` is a page of a device's registers.
    is_device_access: bool,
}

impl ExitKind {
    /// The page of a device's registers that it accessed.
    pub fn device_page(&self) -> Option<Name> {
        self.is_device_access.then_some(self.detail)
    }

    pub fn is_idle(&self) -> bool {
        self.class == ExitClass::Halt
    }
}

/// The kinds of exit met so far.
#[derive(Debug)]
pub(crate) struct ExitTable {
    tables: Vec<Vec<(u64, String)>>,
    ids: FxHashMap<(ExitCode, Option<Access>), ExitId>,
    kinds: Vec<ExitKind>,
}

impl ExitTable {
    /// `tables` are the names of the reasons, from the print format of `kvm_exit`.
    pub fn new(tables: Vec<Vec<(u64, String)>>) -> Self {
        Self { tables, ids: FxHashMap::default(), kinds: vec![ExitKind::default()] }
    }

    pub fn get(&self, id: ExitId) -> &ExitKind {
        &self.kinds[id.index()]
    }

    #[inline]
    pub fn id(&mut self, code: ExitCode, access: Option<Access>, names: &mut Names) -> ExitId {
        match self.ids.get(&(code, access)) {
            Some(&id) => id,
            None => self.add(code, access, names),
        }
    }

    fn add(&mut self, code: ExitCode, access: Option<Access>, names: &mut Names) -> ExitId {
        const UNCOUNTED: ExitCode = ExitCode { isa: Isa::Other, number: u32::MAX };
        let (class, meaning) = code.facts();
        if access.is_some_and(|access| self.kinds.len() >= MAX_DETAILS || !class.can_be_about(access)) {
            return self.id(code, None, names);
        }
        if code != UNCOUNTED && self.kinds.len() >= MAX_DETAILS + MAX_REASONS {
            return self.id(UNCOUNTED, None, names);
        }
        // Without APICv, and at the first access to any emulated page, a device's memory faults as other memory does.
        let (class, meaning) = match (class, access) {
            (ExitClass::Memory, Some(Access::Apic(_))) => (class, Some("emulated APIC access")),
            (ExitClass::Memory, Some(Access::Address(_))) => (class, Some("emulated device access")),
            (_, Some(Access::WaitForEvent)) => (ExitClass::Spin, Some("the guest was spinning")),
            _ => (class, meaning),
        };
        let reason =
            if code == UNCOUNTED { Name::TOO_MANY } else { names.intern_for_exit(Label::Kernel(self.reason(code))) };
        let detail = match access {
            Some(Access::Address(page)) if code.isa == Isa::ArmTrap => Some(Access::Arm64Address(page)),
            other => other,
        };
        let id = ExitId(self.kinds.len() as u32);
        self.kinds.push(ExitKind {
            reason,
            detail: detail.map_or(Name::NONE, |detail| names.intern_for_exit(Label::Access(detail))),
            class,
            meaning,
            is_device_access: matches!(access, Some(Access::Address(_))),
        });
        self.ids.insert((code, access), id);
        id
    }

    /// The print format lists VMX before SVM, and arm64's exception types before its classes.
    fn reason(&self, code: ExitCode) -> String {
        let table = match code.isa {
            Isa::Svm | Isa::ArmTrap => self.tables.get(1).or(self.tables.first()),
            Isa::Unknown => None,
            _ => self.tables.first(),
        };
        let entry = table.and_then(|table| table.iter().find(|(number, _)| *number as u32 == code.number));
        entry.map_or_else(|| format!("{:#x}", code.number), |(_, name)| name.clone())
    }
}
