//! The kernel events that the simulator logs, with the names, order and sizes of their real fields.

use std::collections::BTreeMap;

use tracedat::write::EventFormat;

use crate::reason::Reason;
use crate::{Kernel, Vendor};

/// Declares [`Event`] and, for each, its system, name, fields and how it prints.
///
/// A field is `name:type`. A print format's arguments are the fields in order, unless it brings its own.
macro_rules! events {
    ($($event:ident $system:literal $name:literal $fields:expr, $print:expr;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Event { $($event),* }

        const EVENTS: &[(Event, &str, &str, &str, &str)] = &[$((Event::$event, $system, $name, $fields, $print)),*];
    };
}

const EXIT_FIELDS: &str =
    "exit_reason:u32 guest_rip:u64 isa:u32 info1:u64 info2:u64 intr_info:u32 error_code:u32 vcpu_id:u32";
const EXIT_PRINT: &str = r#""vcpu %u reason %s rip 0x%lx info1 0x%016llx info2 0x%016llx intr_info 0x%08x error_code 0x%08x", REC->vcpu_id, $REASON, REC->guest_rip, REC->info1, REC->info2, REC->intr_info, REC->error_code"#;
const ACCEPT_FIELDS: &str = "apicid:u32 dm:u16 tm:u16 vec:u8";
const WAKE_FIELDS: &str = "comm:comm pid:i32 prio:i32 target_cpu:i32";
const WAKE_PRINT: &str = "comm=%s pid=%d prio=%d target_cpu=%03d";
const SOFTIRQ_PRINT: &str =
    r#""vec=%u [action=%s]", REC->vec, __print_symbolic(REC->vec, { 1, "TIMER" }, { 3, "NET_RX" })"#;
const SHOT_PRINT: &str =
    r#""next tick at %Lu.%06u (delay: %Ld us)", REC->secs, REC->nsecs / 1000, div_s64(REC->delta, 1000)"#;

events! {
    KvmEntry "kvm" "kvm_entry" "vcpu_id:u32 rip:u64", "vcpu %u, rip 0x%lx";
    KvmExit "kvm" "kvm_exit" EXIT_FIELDS, EXIT_PRINT;
    UserspaceExit "kvm" "kvm_userspace_exit" "reason:u32 errno:i32", "reason %u (%d)";
    Mmio "kvm" "kvm_mmio" "type:u32 len:u32 gpa:u64 val:u64", "mmio %u len %u gpa 0x%llx val 0x%llx";
    Pio "kvm" "kvm_pio" "rw:u32 port:u32 size:u32 count:u32 val:u32", "pio %u at 0x%x size %d count %d val 0x%x";
    Msr "kvm" "kvm_msr" "write:u32 ecx:u32 data:u64 exception:u8", "msr %u %x = 0x%llx exception %u";
    Apic "kvm" "kvm_apic" "rw:u32 reg:u32 val:u64", "apic %u 0x%x = 0x%llx";
    AcceptIrq "kvm" "kvm_apic_accept_irq" ACCEPT_FIELDS, "apicid %x dm %u tm %u vec %u";
    ApicvAcceptIrq "kvm" "kvm_apicv_accept_irq" ACCEPT_FIELDS, "apicid %x dm %u tm %u vec %u";
    InjectIrq "kvm" "kvm_inj_virq" "vector:u32 soft:u8 reinjected:u8", "IRQ 0x%x soft %u reinjected %u";
    HvTimerState "kvm" "kvm_hv_timer_state" "vcpu_id:u32 hv_timer_in_use:u32", "vcpu_id %x hv_timer %x";
    WaitLapicExpire "kvm" "kvm_wait_lapic_expire" "vcpu_id:u32 delta:i64", "vcpu %u: delta %lld";
    VcpuWakeup "kvm" "kvm_vcpu_wakeup" "ns:u64 waited:u8 valid:u8", "time %lld ns, waited %u, valid %u";
    PageFault "kvm" "kvm_page_fault" "vcpu_id:u32 guest_rip:u64 fault_address:u64 error_code:u64",
        "vcpu %u rip 0x%lx address 0x%016llx error_code 0x%llx";
    NestedExit "kvm" "kvm_nested_vmexit" EXIT_FIELDS, EXIT_PRINT;
    NestedExitInject "kvm" "kvm_nested_vmexit_inject"
        "exit_code:u32 exit_info1:u64 exit_info2:u64 exit_int_info:u32 exit_int_info_err:u32 isa:u32",
        "reason %u ext_inf1 0x%llx ext_inf2 0x%llx ext_int 0x%x ext_int_err 0x%x isa %u";

    Switch "sched" "sched_switch"
        "prev_comm:comm prev_pid:i32 prev_prio:i32 prev_state:i64 next_comm:comm next_pid:i32 next_prio:i32",
        "prev_comm=%s prev_pid=%d prev_prio=%d prev_state=%ld ==> next_comm=%s next_pid=%d next_prio=%d";
    Waking "sched" "sched_waking" WAKE_FIELDS, WAKE_PRINT;
    Wakeup "sched" "sched_wakeup" WAKE_FIELDS, WAKE_PRINT;
    Migrate "sched" "sched_migrate_task" "comm:comm pid:i32 prio:i32 orig_cpu:i32 dest_cpu:i32",
        "comm=%s pid=%d prio=%d orig_cpu=%d dest_cpu=%d";
    IrqEntry "irq" "irq_handler_entry" "irq:i32 name:string", "irq=%d name=%s";
    IrqExit "irq" "irq_handler_exit" "irq:i32 ret:i32", "irq=%d ret=%d";
    SoftirqEntry "irq" "softirq_entry" "vec:u32", SOFTIRQ_PRINT;
    SoftirqExit "irq" "softirq_exit" "vec:u32", SOFTIRQ_PRINT;
    LocalTimerEntry "irq_vectors" "local_timer_entry" "vector:i32", "vector=%d";
    LocalTimerExit "irq_vectors" "local_timer_exit" "vector:i32", "vector=%d";
    RescheduleEntry "irq_vectors" "reschedule_entry" "vector:i32", "vector=%d";
    RescheduleExit "irq_vectors" "reschedule_exit" "vector:i32", "vector=%d";
    CallEntry "irq_vectors" "call_function_single_entry" "vector:i32", "vector=%d";
    CallExit "irq_vectors" "call_function_single_exit" "vector:i32", "vector=%d";
    HrtimerStart "timer" "hrtimer_start" "hrtimer:ptr function:ptr expires:i64 softexpires:i64 mode:u32",
        "hrtimer=%p function=%ps expires=%llu softexpires=%llu mode=%u";
    HrtimerCancel "timer" "hrtimer_cancel" "hrtimer:ptr", "hrtimer=%p";
    HrtimerEntry "timer" "hrtimer_expire_entry" "hrtimer:ptr now:i64 function:ptr", "hrtimer=%p now=%llu function=%ps";
    HrtimerExit "timer" "hrtimer_expire_exit" "hrtimer:ptr", "hrtimer=%p";
    TimerEntry "timer" "timer_expire_entry" "timer:ptr now:u64 function:ptr baseclk:u64",
        "timer=%p now=%lu function=%ps baseclk=%lu";
    TimerExit "timer" "timer_expire_exit" "timer:ptr", "timer=%p";
    QueueWork "workqueue" "workqueue_queue_work" "work:ptr function:ptr workqueue:string req_cpu:i32 cpu:i32",
        "work struct=%p function=%ps workqueue=%s req_cpu=%d cpu=%d";
    WorkStart "workqueue" "workqueue_execute_start" "work:ptr function:ptr", "work struct %p: function %ps";
    WorkEnd "workqueue" "workqueue_execute_end" "work:ptr function:ptr", "work struct %p: function %ps";
    CsdQueue "csd" "csd_queue_cpu" "cpu:u32 callsite:ptr func:ptr csd:ptr", "cpu=%u callsite=%pS func=%ps csd=%p";
    CsdEntry "csd" "csd_function_entry" "func:ptr csd:ptr", "func=%ps, csd=%p";
    CsdExit "csd" "csd_function_exit" "func:ptr csd:ptr", "func=%ps, csd=%p";
    IpiSend "ipi" "ipi_send_cpu" "cpu:u32 callsite:ptr callback:ptr", "cpu=%u callsite=%pS callback=%pS";
    Nmi "nmi" "nmi_handler" "handler:ptr delta_ns:i64 handled:i32", "%ps() delta_ns: %lld handled: %d";
    CpuIdle "power" "cpu_idle" "state:u32 cpu_id:u32", "state=%u cpu_id=%u";
    Hwlat "ftrace" "hwlat"
        "duration:u64 outer_duration:u64 nmi_total_ts:u64 tv_sec:i64 tv_nsec:i64 nmi_count:u32 seqnum:u32 count:u32",
        "inner:%llu outer:%llu nmi-ts:%llu ts:%llu.%09lu nmi-count:%u cnt:%u count:%u";
    Timerlat "ftrace" "timerlat" "seqnum:u32 context:i32 timer_latency:u64", "seq:%u context:%d timer_latency:%llu";

    CobaltTimerStart "cobalt_core" "cobalt_timer_start" "timer:ptr name:string value:u64 interval:u64 mode:u32",
        "timer=%p(%s) value=%Lu interval=%Lu mode=%u";
    CobaltExpire "cobalt_core" "cobalt_timer_expire" "timer:ptr", "timer=%p";
    CobaltShot "cobalt_core" "cobalt_tick_shot" "secs:u64 nsecs:u32 delta:i64", SHOT_PRINT;
    CobaltResume "cobalt_core" "cobalt_thread_resume" "name:string pid:i32 mask:u64", "name=%s pid=%d mask=0x%lx";
    CobaltSuspend "cobalt_core" "cobalt_thread_suspend" "pid:i32 mask:u64 timeout:u64 timeout_mode:u32 wchan:ptr",
        "pid=%d mask=0x%lx timeout=%Lu timeout_mode=%d wchan=%p";
    CobaltSwitch "cobalt_core" "cobalt_switch_context"
        "prev:ptr prev_name:string prev_pid:i32 prev_prio:i32 prev_state:u64 next:ptr next_name:string next_pid:i32 next_prio:i32",
        "prev=%p prev_name=%s prev_pid=%d prev_prio=%d prev_state=0x%lx ==> next=%p next_name=%s next_pid=%d next_prio=%d";

    EvlTimerStart "evl" "evl_timer_start" "name:string value:i64 interval:i64", "timer=%s value=%Lu interval=%Lu";
    EvlExpire "evl" "evl_timer_expire" "name:string", "timer=%s";
    EvlShot "evl" "evl_timer_shot" "secs:u64 nsecs:u32 delta:i64 cycles:u64 name:string",
        r#""%s at %Lu.%06u (delay: %Ld us, %Lu cycles)", __get_str(name), REC->secs, REC->nsecs / 1000, div_s64(REC->delta, 1000), REC->cycles"#;
    EvlWakeup "evl" "evl_wakeup_thread" "name:string pid:i32 mask:i32 info:i32", "name=%s pid=%d mask=%#x info=%#x";
    EvlSwitch "evl" "evl_switch_context"
        "prev_name:string next_name:string prev_pid:i32 prev_prio:i32 prev_state:u32 next_pid:i32 next_prio:i32",
        "prev_name=%s next_name=%s prev_pid=%d prev_prio=%d prev_state=%#x next_pid=%d next_prio=%d";
}

/// The format of every event, in the order of [`Event`]; `None` for those that the kernel lacks or that are off.
pub(crate) fn formats(
    kernel: Kernel,
    first_id: u16,
    enabled: impl Fn(Event, &str) -> bool,
) -> Vec<Option<EventFormat>> {
    let exists = |event, system| match (event, system) {
        (_, "csd" | "ipi") => kernel >= Kernel::V6_12,
        (Event::ApicvAcceptIrq, _) => kernel >= Kernel::V6_1,
        _ => true,
    };
    let format = |(id, &(event, system, name, fields, print))| {
        (exists(event, system) && enabled(event, system))
            .then(|| build(EventFormat::new(id, system, name), fields, print))
    };
    (first_id..).zip(EVENTS).map(format).collect()
}

fn build(mut format: EventFormat, fields: &str, print: &str) -> EventFormat {
    let mut arguments = String::new();
    for (name, kind) in fields.split(' ').filter_map(|field| field.split_once(':')) {
        arguments += &if kind == "string" { format!(", __get_str({name})") } else { format!(", REC->{name}") };
        format = match kind {
            "comm" => format.chars(name, 16),
            "string" => format.string(name),
            "ptr" => format.unsigned("void *", name, 8),
            "i32" => format.signed("int", name, 4),
            "i64" => format.signed("s64", name, 8),
            "u8" => format.unsigned(kind, name, 1),
            "u16" => format.unsigned(kind, name, 2),
            "u32" => format.unsigned(kind, name, 4),
            _ => format.unsigned(kind, name, 8),
        };
    }
    if print.starts_with('"') {
        format.print_fmt(&print.replace("$REASON", &reason_by_name()))
    } else {
        format.print_fmt(&format!("\"{print}\"{arguments}"))
    }
}

/// The expression by which a recording carries its kernel's names for exit reasons.
fn reason_by_name() -> String {
    let table = |vendor| -> String {
        let names: BTreeMap<_, _> = Reason::all(vendor).collect();
        names.iter().map(|(code, name)| format!(", {{ {code}, \"{name}\" }}")).collect()
    };
    format!(
        "(REC->isa == 1) ? __print_symbolic(REC->exit_reason & 0xffff{}) : __print_symbolic(REC->exit_reason{})",
        table(Vendor::Intel),
        table(Vendor::Amd)
    )
}
