//! Another task has the vCPU's CPU, or the scheduler holds the vCPU back.

use kvmlat_host::Feature;
use kvmlat_model::cause::Kind::{GuestTask, HostIrq, HostSoftirq, HostTask, Throttled};
use kvmlat_model::cause::Term;

use super::common::{FIND_SENDER, ISOLATE, RAISE_VCPU, TICKLESS};
use crate::advice::aims;
use crate::advice::condition::{self, Condition};
use crate::advice::entry::{ENTRY, Entry, Remedy, remedy};
use crate::advice::patterns;
use crate::advice::sign::Pattern::{Any, Kernel, Terms, UnnamedFunction};
use crate::advice::sign::Sign;
use crate::safety::Change;
use crate::settings::table::{guest, housekeeping, kernel, starvation, unaudited};

const DEMOTE_WORKER: Remedy = remedy(
    "The worker has a higher priority than the vCPU. {first}Give the kworkers of {here} normal priority: \
        `{lower_workers}`.",
)
.aims(aims::LOWER_WORKERS)
.costs("Kernel work on that CPU then waits for the guest to idle.")
.when(Condition::Test(condition::outranked))
.risks(Change::LowerTask)
.named("lower-kworkers");

const RAISE_TOO: Remedy = RAISE_VCPU.when(Condition::Test(condition::would_take_turns));

pub const RECORDER: Entry = Entry {
    id: "recorder",
    title: "The recording itself, not your system",
    signs: &[
        Sign(HostTask, Kernel("trace-cmd"), Any),
        Sign(GuestTask, Kernel("trace-cmd"), Any),
        Sign(HostIrq, Any, Kernel("rb_wake_up_waiters")),
    ],
    remedies: &[remedy(
        "The recording causes this delay, which ends with it. To reduce it, record with `--events minimal`, and \
         keep \
         trace-cmd and its agent off the measured CPUs with `taskset`.",
    )
    .costs("With fewer events, causes are named less exactly.")],
    ..ENTRY
};

pub const ENTRIES: &[Entry] = &[
    Entry {
        id: "vmstat",
        title: "The kernel updates its memory statistics",
        signs: &[Sign(HostTask, Any, Kernel("vmstat_update|vmstat_shepherd"))],
        remedies: &[
            remedy("Boot the host with `isolcpus={isolcpus}`: this work then skips the CPU.")
                .acts_through(kernel::ISOLATION)
                .costs(kernel::ISOLATION.cost)
                .when(Condition::Test(condition::spared_vmstat))
                .since(Feature::VmstatSparesIsolatedCpus),
            remedy("Run it less often: `{command}`.")
                .sets(housekeeping::STAT_INTERVAL)
                .only_lessens()
                .when(Condition::Test(condition::vmstat_is_frequent)),
            remedy(
                "Use Linux 6.5 or later, which does not run this work on isolated \
                CPUs.",
            )
            .until(Feature::VmstatSparesIsolatedCpus),
        ],
        otherwise: "The work follows memory activity on the CPU, so keep disk interrupts and other tasks off it.",
        check: "Record workqueue events, and look for vmstat_update.",
        periods_ms: &[1e3, 1e4],
        ..ENTRY
    },
    Entry {
        id: "cache-drain",
        title: "Another CPU asks this one to empty its page caches",
        signs: &[Sign(HostTask, Any, Kernel("lru_add_drain_per_cpu|drain_local_*"))],
        remedies: &[
            remedy("Keep {sender} from locking or migrating memory, or removing cgroups, while the guest works.")
                .costs("Such jobs must wait for a maintenance window."),
            FIND_SENDER,
            ISOLATE,
        ],
        check: "Record workqueue events, and look for lru_add_drain_per_cpu or drain_local_stock.",
        ..ENTRY
    },
    Entry {
        id: "block-work",
        title: "Block I/O is dispatched on this CPU",
        signs: &[Sign(HostTask, Any, Kernel("blk_mq_*|blk_timeout_work")), Sign(HostSoftirq, Kernel("BLOCK"), Any)],
        remedies: &[
            remedy("Start no disk I/O from {here}: pin the VMM's other threads to {elsewhere}.")
                .acts_through(guest::EMULATOR_THREADS)
                .costs("The other CPUs handle that I/O."),
            remedy("Boot the host with `{command}`.")
                .sets(kernel::MANAGED_IRQ_FLAG)
                .in_general("isolcpus={isolcpus}")
                .when(Condition::Test(condition::has_managed_irq_flag)),
        ],
        check: "Record workqueue events, and look for blk_mq_run_work_fn in a worker whose name ends in H.",
        ..ENTRY
    },
    Entry {
        id: "unbound-work",
        title: "Kernel work that could run anywhere ran here",
        signs: &[Sign(HostTask, Kernel("kworker/u*"), Any)],
        remedies: &[
            remedy("Limit it to the other CPUs: `{command}`.")
                .sets(housekeeping::WORKQUEUES)
                .in_general("echo {mask} > /sys/devices/virtual/workqueue/cpumask"),
            RAISE_VCPU,
        ],
        otherwise: "Look for a workqueue with a mask of its own: `grep . /sys/bus/workqueue/devices/*/cpumask`.",
        ..ENTRY
    },
    Entry {
        id: "unnamed-work",
        title: "A per-CPU kernel worker ran an unnamed function",
        signs: &[Sign(HostTask, Kernel("kworker/#*"), UnnamedFunction)],
        remedies: &[
            DEMOTE_WORKER,
            RAISE_TOO,
            remedy("Record as root with `{record}`, which names the function."),
            RAISE_VCPU,
        ],
        candidates: &["vmstat", "cache-drain", "block-work"],
        ..ENTRY
    },
    Entry {
        id: "per-cpu-work",
        title: "Kernel work was queued on this very CPU, and no CPU mask moves it",
        signs: &[Sign(HostTask, Kernel("kworker/*"), Any)],
        remedies: &[
            DEMOTE_WORKER,
            RAISE_TOO,
            remedy(
                "See with `chrt -p {pid}` whether the worker has a higher priority than the vCPU. {first}Lower it in \
                 that case: `chrt -o -p 0 {pid}`.",
            )
            .when(Condition::Test(condition::may_be_outranked))
            .risks(Change::LowerTask),
            remedy("A worker below the vCPU's priority could not be preempted: use a PREEMPT_RT host kernel.")
                .when(Condition::Test(condition::not_preempted)),
            remedy("Keep {sender} from queueing this work. Moving it helps only if it runs on {here}.")
                .removes_cause()
                .when(Condition::Test(condition::has_sender)),
            RAISE_VCPU,
            remedy("Find the driver that owns {detail} in /proc/kallsyms; unload it, or stop what uses it.")
                .costs("You lose what that driver does."),
            FIND_SENDER,
        ],
        ..ENTRY
    },
    Entry {
        id: "rcu",
        title: "RCU processes a grace period or its callbacks",
        signs: &[
            Sign(HostTask, Kernel("rcuc/*|rcub/*|rcu_preempt|rcu_sched"), Any),
            Sign(HostSoftirq, Kernel("RCU"), Any),
        ],
        remedies: &[
            remedy("Boot the host with `{command}`.")
                .sets(kernel::RCU_OFFLOAD)
                .in_general("rcu_nocbs={rcu_nocbs}")
                .only_lessens()
                .when(Condition::Test(condition::tick_seen_stopped)),
            TICKLESS,
            remedy("Boot with `{command}`, so that RCU waits before it disturbs the CPU.")
                .sets(unaudited::RCU_PATIENCE),
        ],
        otherwise: "Boot with `rcupdate.rcu_normal_after_boot=1`, if grace periods are being expedited.",
        ..ENTRY
    },
    Entry {
        id: "softirq-thread",
        title: "A kernel thread runs deferred timers or softirqs",
        signs: &[Sign(HostTask, Kernel("ksoftirqd/*|ktimers/*|ktimersoftd/*"), Any)],
        remedies: &[
            remedy("Remove the timer or interrupt that wakes it; `kvmlat explain --events` shows which."),
            remedy("Do not lower that thread's priority: if it cannot run, the host's timers stop."),
        ],
        candidates: &["mce-poll", "clocksource-watchdog"],
        ..ENTRY
    },
    Entry {
        id: "vmm-thread",
        title: "A VMM or vhost thread shares the vCPU's CPU",
        signs: &[Sign(HostTask, Kernel("qemu-*|kvm|vhost-*|IO *|vnc_worker|SPICE Worker"), Any)],
        pattern: Some(("a thread of the VM, or `worker`, as QEMU names those of its pool", patterns::is_vmm_thread)),
        remedies: &[
            remedy("Pin the emulator to {elsewhere}: {pin_emulator}.")
                .acts_through(guest::EMULATOR_THREADS)
                .costs("The other CPUs handle the guest's I/O."),
            RAISE_VCPU,
        ],
        ..ENTRY
    },
    Entry {
        id: "shared-cpu",
        title: "Two vCPUs share one host CPU",
        signs: &[Sign(HostTask, Kernel("CPU */KVM|fc_vcpu *|kvm-vcpu-*|crosvm_vcpu*"), Any)],
        remedies: &[remedy(
            "Pin {name} to a CPU of its own, which is not {here}. A range is not enough, because the kernel does not \
             spread tasks over isolated CPUs. `kvmlat audit` gives the commands.",
        )
        .acts_through(guest::VCPU_PINNING)
        .costs("It takes one host CPU for each vCPU.")],
        ..ENTRY
    },
    Entry {
        id: "stopper",
        title: "The kernel stops the CPU to move a task or to patch itself",
        signs: &[Sign(HostTask, Kernel("migration/*"), Any)],
        remedies: &[
            remedy("Change no affinities, load no modules and hot-plug no CPUs while the guest works."),
            ISOLATE,
        ],
        // watchdog_timer_fn has this thread run softlockup_fn.
        candidates: &["lockup-detector", "numa-balancing"],
        ..ENTRY
    },
    Entry {
        id: "per-cpu-thread",
        title: "A thread that belongs to this CPU runs",
        signs: &[Sign(HostTask, Kernel("*/#|*/##|*/###"), Any)],
        remedies: &[
            remedy(
                "{name} looks like a per-CPU thread, which cannot be moved. Stop the \
                 driver, tracer or program that it works for.",
            ),
            RAISE_VCPU,
        ],
        ..ENTRY
    },
    Entry {
        id: "other-task",
        title: "An unrelated task runs on the vCPU's CPU",
        signs: &[Sign(HostTask, Kernel("rcuop/*|rcuog/*|rcuos/*"), Any), Sign(HostTask, Any, Any)],
        remedies: &[
            remedy("Move {name} off {here}: `taskset -pc {others} {pid}`, and do the same where it is started.")
                .aims(aims::MOVE_TASK)
                .costs("It then competes for the other CPUs.")
                .when(Condition::Test(condition::may_be_moved)),
            remedy("{in_place_of_move}").removes_cause(),
            remedy("Start {name} under `taskset -c {others}`, or move whatever starts it off {here}.")
                .removes_cause()
                .costs("It then competes for the other CPUs.")
                .when(Condition::Test(condition::several_may_be_moved)),
            RAISE_VCPU,
            remedy(
                "If it must stay there, let the vCPU run first. {first}Give it a lower priority: `chrt -o -p 0 \
                {pid}`.",
            )
            .aims(aims::LOWER_TASK)
            .costs("At a lower priority it waits for the guest to idle.")
            .when(Condition::Test(condition::may_be_lowered))
            .risks(Change::LowerTask),
            ISOLATE,
        ],
        ..ENTRY
    },
    Entry {
        id: "rt-throttling",
        title: "The real-time vCPU used up its share of each second",
        signs: &[Sign(Throttled, Terms(&[Term::RtThrottling]), Any)],
        remedies: &[
            remedy("Remove the limit with `{command}`.")
                .sets(starvation::RT_THROTTLING)
                .costs("A real-time task that spins can then block its CPU's kernel workers for ever."),
            remedy("Or have the guest halt when it is idle, so that the vCPU stays below the limit.")
                .costs("Each tick then has to wake the vCPU.")
                .when(Condition::Test(condition::still_throttled)),
        ],
        otherwise: "Look for a limit in cpu.rt_runtime_us of the vCPU's cgroup.",
        check: "Look for `RT throttling activated` in the host's kernel log.",
        only_if: Condition::Faulty(starvation::RT_THROTTLING),
        periods_ms: &[1e3],
        ..ENTRY
    },
    Entry {
        id: "lock-holder",
        title: "The vCPU thread waits for a kernel lock that another task holds",
        signs: &[Sign(HostTask, Any, Terms(&[Term::HoldsLock]))],
        remedies: &[
            remedy(
                "Stop that task, or turn off the feature that it serves. Moving it to another CPU does not help, \
                 because it holds the lock wherever it runs.",
            ),
            remedy("To see which lock it is, record lock:contention_begin with a stack trace.")
                .since(Feature::LockContentionEvents),
        ],
        ..ENTRY
    },
    Entry {
        id: "fair-server",
        title: "The fair server lets a waiting ordinary task run",
        signs: &[
            Sign(Throttled, Terms(&[Term::FairServer]), Any),
            Sign(HostIrq, Any, Kernel("dl_task_timer|dl_server_timer")),
        ],
        remedies: &[
            remedy("Move the waiting task off {here}; `kvmlat audit --cpu {cpus}` lists those that may run there.")
                .when(Condition::Test(condition::ran_movable_task)),
            remedy(
                "The task that it ran is a kernel thread of {here}, and cannot be moved. Stop what wakes it there: \
                 its work function names the driver or the setting, and `{record} --events full` \
                 shows who queues the work.",
            )
            .when(Condition::Test(condition::ran_bound_task)),
            remedy(
                "Turn the server off: `{command}`. \
                 sched_rt_runtime_us does not turn it off.",
            )
            .sets(starvation::FAIR_SERVER)
            .in_general("echo 0 > /sys/kernel/debug/sched/fair_server/cpu{cpu}/runtime")
            .costs("Without the server, a vCPU that never idles starves the CPU's kernel workers."),
        ],
        check: "From Linux 6.12, look for dl_task_timer just before the vCPU stops.",
        only_if: Condition::Faulty(starvation::FAIR_SERVER),
        periods_ms: &[1e3],
        ..ENTRY
    },
    Entry {
        id: "cpu-quota",
        title: "The VM's cgroup used up its CPU quota",
        signs: &[Sign(Throttled, Terms(&[Term::CfsQuota]), Any), Sign(HostIrq, Any, Kernel("sched_cfs_period_timer"))],
        remedies: &[remedy("Write `max` to the cgroup's cpu.max; drop libvirt's `<quota>` or the pod's CPU limit.")
            .sets(guest::CPU_QUOTA)],
        check: "See whether nr_throttled rises in the cgroup's cpu.stat.",
        periods_ms: &[100.0],
        ..ENTRY
    },
    Entry {
        id: "deadline-budget",
        title: "The vCPU used up its SCHED_DEADLINE runtime",
        signs: &[Sign(Throttled, Terms(&[Term::DeadlineBudget]), Any)],
        remedies: &[
            remedy("Give it a longer runtime.").costs("Less time is left for other tasks on its CPU."),
            remedy("Make it SCHED_FIFO: `chrt -f -p 1 {tid}`.")
                .costs("No budget then limits the vCPU.")
                .risks(Change::RealTimeVcpu),
        ],
        ..ENTRY
    },
    Entry {
        id: "held-back",
        title: "The vCPU was ready, and the scheduler did not run it",
        signs: &[Sign(Throttled, Any, Any)],
        remedies: &[remedy("Run `kvmlat audit --cpu {cpus}` to see which limits are in force.")],
        candidates: &["rt-throttling", "fair-server", "cpu-quota"],
        ..ENTRY
    },
    RECORDER,
];
