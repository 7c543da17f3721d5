//! Interned text, so that events and timelines carry a number and allocate nothing.

use kvmlat_model::cause::{Label, Term};
use rustc_hash::FxHashMap;

/// A label in [`Names`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name(u32);

/// Distinct strings kept. A real trace has a few thousand.
const MAX_NAMES: usize = 100_000;
/// The names of exits have numbers from here on. They are made after decoding, which may be another thread's work.
const FIRST_OF_EXITS: u32 = 1 << 31;
/// Longer text is cut. Kernel symbols stay under this in practice.
const MAX_LENGTH: usize = 200;

/// Latency testers, by how their measuring threads' names begin. Earlier ones name the headline.
const TESTERS: [&[&str]; 5] = [
    &["cyclictest"],
    // Xenomai's `latency`, with a user thread or a kernel one.
    &["sampling-", "timerbench"],
    // EVL's `latmus`, likewise.
    &["timer-responder", "latmus-klat"],
    &["timerlat/", "timerlatu/"],
    &["kvmlat-probe"],
];

/// Linux keeps this much of a task's name.
const COMM_LENGTH: usize = 15;

/// Whether a thread called `name` is the task that the user asked for.
pub fn is_task(name: &str, task: &str) -> bool {
    name == task || (name.len() == COMM_LENGTH && task.starts_with(name))
}

/// One of the latency testers that are known by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tester(u8);

impl Tester {
    fn named(name: &[u8]) -> Option<Self> {
        let position = TESTERS.iter().position(|starts| starts.iter().any(|start| name.starts_with(start.as_bytes())));
        position.map(|position| Self(position as u8))
    }
}

/// Gives constants to the names that the engine decides on. Terms come first, each under its own number.
macro_rules! known_names {
    (terms { $($constant:ident = $term:ident,)* } kernel { $($name:ident = $text:literal,)* }) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum KernelName { $($name),* }
        impl Name {
            $(pub const $constant: Self = Self(1 + Term::$term as u32);)*
            $(pub const $name: Self = Self(1 + Term::ALL.len() as u32 + KernelName::$name as u32);)*
        }
        const KERNEL_NAMES: &[&str] = &[$($text),*];
    };
}

known_names! {
    terms {
        TOO_MANY = TooManyNames,
        IDLE = Idle,
        UNNAMED_TASK = UnnamedTask,
        AN_INTERRUPT = AnInterrupt,
        NMI = Nmi,
        SMI = Smi,
        HWLAT = Hwlat,
        RT_THROTTLING = RtThrottling,
        FAIR_SERVER = FairServer,
        CFS_QUOTA = CfsQuota,
        DEADLINE_BUDGET = DeadlineBudget,
        FORCED_IDLE = ForcedIdle,
        IDLE_STATE_EXIT = IdleStateExit,
        LATE_TIMER = LateTimer,
        LATE_REMOTE_TIMER = LateRemoteTimer,
        POLLING = Polling,
        WAKE_UP = WakeUp,
        LATE_KICK = LateKick,
        REMOTE_TIMER = RemoteTimer,
        HOLDS_LOCK = HoldsLock,
        HELD_OFF = HeldOff,
        ENTERING = Entering,
        TIMER_INTERRUPT = TimerInterrupt,
        TO_THREAD = ToThread,
        NOT_ARMED = NotArmed,
        OWN_WORK = OwnWork,
        BETWEEN_EXITS = BetweenExits,
        HELD_BACK = HeldBack,
        GUEST_CODE = GuestCode,
        ON_ANOTHER_CPU = OnAnotherCpu,
        TIMER_THREAD = TimerThread,
        SENDING = Sending,
        NO_HOST_TRACE = NoHostTrace,
        NOT_MERGED = NotMerged,
        NO_GUEST_TRACE = NoGuestTrace,
        LOST_EVENTS = LostEvents,
        HOLE = Hole,
        OUTSIDE_TRACE = OutsideTrace,
        TOO_OLD = TooOld,
        NO_ENTRIES = NoEntries,
        MIGRATING = Migrating,
    }
    kernel {
        LOCAL_TIMER = "local_timer",
        ARCH_TIMER = "arch_timer",
        DOVETAIL_TIMER = "Out-of-band LAPIC timer interrupt",
        RESCHEDULE = "reschedule",
        CALL_FUNCTION = "call_function_single",
        APIC_TIMER_FN = "apic_timer_fn",
        KVM_BG_TIMER = "kvm_bg_timer_expire",
        KVM_EMULATED_TIMER = "kvm_hrtimer_expire",
        HYPERV_TIMER = "stimer_timer_callback",
        PIT_TIMER = "pit_timer_fn",
        HRTIMER_WAKEUP = "hrtimer_wakeup",
        POSIX_TIMER = "posix_timer_fn",
        TIMERFD = "timerfd_tmrproc",
        ITIMER = "it_real_fn",
        RT_PERIOD_TIMER = "sched_rt_period_timer",
        CFS_PERIOD_TIMER = "sched_cfs_period_timer",
        DL_TASK_TIMER = "dl_task_timer",
        DL_SERVER_TIMER = "dl_server_timer",
        TTWU_PENDING = "sched_ttwu_pending",
        TRACE_CMD = "trace-cmd",
    }
}

impl Name {
    pub const NONE: Self = Self(0);

    /// `self`, or `other` if there is none.
    pub fn or(self, other: Self) -> Self {
        if self == Self::NONE { other } else { self }
    }

    /// Whether this is the function of a host hrtimer that stands in for a guest's timer.
    pub fn is_kvm_timer(self) -> bool {
        matches!(self, Self::APIC_TIMER_FN | Self::KVM_BG_TIMER | Self::KVM_EMULATED_TIMER | Self::HYPERV_TIMER)
    }

    /// Whether this names the CPU's own timer interrupt.
    pub fn is_timer_irq(self) -> bool {
        matches!(self, Self::LOCAL_TIMER | Self::ARCH_TIMER)
    }

    /// The name as a key, for timers that are known by name alone.
    pub fn key(self) -> u64 {
        self.0.into()
    }
}

#[derive(Debug, Clone)]
struct Entry {
    label: Label,
    words: Box<str>,
    tester: Option<Tester>,
}

impl Entry {
    fn new(label: Label, tester: Option<Tester>) -> Self {
        Self { words: label.to_string().into(), label, tester }
    }
}

/// Names on their way from the copy of [`Names`] that decodes to the engine's.
#[derive(Debug, Default)]
pub(crate) struct NewNames(Vec<Entry>);

/// The labels that one engine has met.
#[derive(Debug, Clone, Default)]
pub(crate) struct Names {
    entries: Vec<Entry>,
    /// The kernel's names. A task that is called like one of our terms is not that term.
    by_bytes: FxHashMap<Box<[u8]>, Name>,
    by_label: FxHashMap<Label, Name>,
    /// The reasons and subjects of exits. The table of exits bounds their number.
    of_exits: Vec<Entry>,
    of_exits_by_label: FxHashMap<Label, Name>,
}

impl Names {
    pub fn new() -> Self {
        let mut names = Self::default();
        names.intern("");
        for &term in Term::ALL {
            names.intern_label(Label::Term(term));
        }
        for text in KERNEL_NAMES {
            names.intern(text);
        }
        names
    }

    /// The number of a name that the kernel has logged.
    pub fn intern(&mut self, text: impl AsRef<[u8]>) -> Name {
        let text = text.as_ref();
        let text = &text[..text.len().min(MAX_LENGTH)];
        if let Some(&name) = self.by_bytes.get(text) {
            return name;
        }
        if self.is_full() {
            return Name::TOO_MANY;
        }
        let name = self.add(Label::Kernel(String::from_utf8_lossy(text).into()), Tester::named(text));
        self.by_bytes.insert(text.into(), name);
        name
    }

    pub fn intern_label(&mut self, label: Label) -> Name {
        if let Label::Kernel(text) = &label {
            return self.intern(text);
        }
        if let Some(&name) = self.by_label.get(&label) {
            return name;
        }
        if self.is_full() {
            return Name::TOO_MANY;
        }
        let name = self.add(label.clone(), None);
        self.by_label.insert(label, name);
        name
    }

    /// The number of an exit's reason or subject.
    pub(super) fn intern_for_exit(&mut self, label: Label) -> Name {
        *self.of_exits_by_label.entry(label).or_insert_with_key(|label| {
            self.of_exits.push(Entry::new(label.clone(), None));
            Name(FIRST_OF_EXITS + self.of_exits.len() as u32 - 1)
        })
    }

    fn add(&mut self, label: Label, tester: Option<Tester>) -> Name {
        self.entries.push(Entry::new(label, tester));
        Name(self.entries.len() as u32 - 1)
    }

    /// How many names there are, beside those of exits.
    pub(super) fn logged(&self) -> usize {
        self.entries.len()
    }

    /// The names that have been added since there were `count`.
    pub(super) fn logged_since(&self, count: usize) -> NewNames {
        NewNames(self.entries[count..].to_vec())
    }

    /// Gives the same numbers to the names that a copy has added. Only that copy can intern from then on.
    pub fn follow(&mut self, new: &NewNames) {
        self.entries.extend_from_slice(&new.0);
    }

    #[inline]
    fn entry(&self, name: Name) -> &Entry {
        match name.0.checked_sub(FIRST_OF_EXITS) {
            Some(place) => &self.of_exits[place as usize],
            None => &self.entries[name.0 as usize],
        }
    }

    /// The latency tester that a thread of this name belongs to.
    #[inline]
    pub fn tester(&self, name: Name) -> Option<Tester> {
        self.entry(name).tester
    }

    /// Whether this is a tester's thread that runs in Xenomai's core, and not in user space.
    pub fn is_kernel_tester(&self, name: Name) -> bool {
        ["timerbench", "latmus-klat"].iter().any(|start| self.text(name).starts_with(start))
    }

    pub fn is_crowded(&self) -> bool {
        self.entries.len() >= MAX_NAMES / 2
    }

    /// Whether a thread called `name` is the task that the user asked for.
    pub fn is_task(&self, name: Name, task: &str) -> bool {
        is_task(self.text(name), task)
    }

    /// Whether this is the thread of a tester that spins, and measures the gaps in its loop.
    pub fn is_spinning_tester(&self, name: Name) -> bool {
        ["oslat", "osnoise/"].iter().any(|start| self.text(name).starts_with(start))
    }

    /// Whether this is a kernel thread that carries on the work of an interrupt.
    pub fn continues_interrupts(&self, name: Name) -> bool {
        ["irq/", "ksoftirqd/", "kworker/", "napi/"].iter().any(|start| self.text(name).starts_with(start))
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= MAX_NAMES
    }

    pub fn text(&self, name: Name) -> &str {
        &self.entry(name).words
    }

    pub fn label(&self, name: Name) -> &Label {
        &self.entry(name).label
    }

    /// The label for a report, unless the name is [`Name::NONE`].
    pub fn detail(&self, name: Name) -> Option<Label> {
        (name != Name::NONE).then(|| self.label(name).clone())
    }

    /// The text, unless the name is [`Name::NONE`].
    pub fn optional(&self, name: Name) -> Option<&str> {
        (name != Name::NONE).then(|| self.text(name))
    }

    /// The text for a report, unless the name is [`Name::NONE`].
    pub fn owned(&self, name: Name) -> Option<String> {
        self.optional(name).map(String::from)
    }
}
