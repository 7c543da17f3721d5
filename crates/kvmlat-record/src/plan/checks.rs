//! What must hold before tracing starts. Each failure says how to fix it.

use std::io;

use kvmlat_host::format_cpu_list;
use kvmlat_model::events::{KernelEvent, selects};
use kvmlat_units as units;
use rustix::fs::{Access, AtFlags, CWD, accessat};

use super::decisions::Plan;
use super::outcome::Outcome::{Fail, Pass, Warn};
use super::outcome::{Check, Finding};
use super::sizes::Sizes;
use super::target::Target;
use crate::host::clocks;
use crate::host::machine::{self, INSTANCE, Machine};
use crate::request::Request;
use crate::size;
use crate::trace_cmd::claim::{self, Holder};
use crate::trace_cmd::installed::TraceCmd;
use crate::trace_cmd::spool;

/// Runs every check that makes sense, and changes nothing.
pub fn run(machine: &Machine, request: &Request, plans: &[Plan], sizes: &Sizes, trace_cmd: &TraceCmd) -> Vec<Check> {
    let plan = &plans[0];
    let tracefs = tracefs(machine);
    let may_trace = tracefs.0 == Pass;
    let mut findings = vec![("trace-cmd", version(trace_cmd)), ("tracefs", tracefs)];
    let holder = claim::holder(machine);
    if may_trace {
        findings.extend([("events", offered(request, plan)), ("tracing", in_use(machine, &holder))]);
    }
    if may_trace && request.stacks {
        let release = machine.read("/proc/sys/kernel/osrelease");
        findings.push(("stacks", super::stacks::check(&plan.triggers, release.as_deref())));
    }
    findings.extend(plans.iter().map(|plan| ("vCPUs", vcpus(request, plan))));
    findings.push(("readers", readers(plan)));
    let with_agents = if request.host_only { &[] } else { plans };
    for plan in with_agents {
        findings.push(("vsock", vsock(plan)));
        // The recording that holds the claim may also hold the agent.
        if let Some(agent) = plan.agent
            && machine.is_live()
            && matches!(holder, Holder::Nobody)
        {
            findings.push(("agent", listening(agent.probe(), plan)));
        }
    }
    if may_trace && plans.iter().any(|plan| plan.agent.is_some()) {
        findings.push(("clocks", clock(machine, plan)));
    }
    findings.extend([("buffers", buffers(machine, plan, sizes)), ("disk", disk(request, sizes))]);
    findings.into_iter().map(|(subject, (outcome, text))| Check { subject, outcome, text }).collect()
}

fn version(trace_cmd: &TraceCmd) -> Finding {
    let program = trace_cmd.program.display();
    match &trace_cmd.version {
        Ok(version) if trace_cmd.is_at_least(&[3]) => (Pass, format!("version {version}")),
        Ok(version) => {
            (Fail, format!("{program} is version {version}; install 3.0 or later, or name it with --trace-cmd"))
        }
        Err(error) => {
            (Fail, format!("cannot run {program}: {error}. Install the trace-cmd package, or name it with --trace-cmd"))
        }
    }
}

fn tracefs(machine: &Machine) -> Finding {
    let dir = machine.tracefs();
    let is_root = rustix::process::geteuid().is_root();
    match accessat(CWD, dir.join("instances"), Access::WRITE_OK, AtFlags::EACCESS).map_err(io::Error::from) {
        Ok(()) if is_root || !machine.is_live() => (Pass, format!("writable at {}", dir.display())),
        _ if machine.is_live() && !is_root => (Fail, "recording needs root; run kvmlat with sudo".into()),
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            (Fail, format!("cannot write to {}: {error}. Run kvmlat as root, outside any container", dir.display()))
        }
        _ => (
            Fail,
            "tracefs is not mounted. Run: mount -t tracefs nodev /sys/kernel/tracing (it needs CONFIG_FTRACE=y)".into(),
        ),
    }
}

fn offered(request: &Request, plan: &Plan) -> Finding {
    let is_missing = |pattern: &&String| !plan.available.iter().any(|event| selects(pattern, event));
    if let Some(event) = KernelEvent::REQUIRED.map(|event| event.to_string()).iter().find(is_missing) {
        let remedy = "Load kvm_intel or kvm_amd, on a kernel with CONFIG_EVENT_TRACING=y that is not locked down";
        return (Fail, format!("this kernel does not offer {event}. {remedy}"));
    }
    match request.host_events.iter().find(is_missing) {
        Some(pattern) => (Fail, format!("this kernel has no event `{pattern}`; `trace-cmd list -e` shows what it has")),
        None => (Pass, format!("{} of the host's {}", plan.host_events.len(), plan.available.len())),
    }
}

fn in_use(machine: &Machine, holder: &Holder) -> Finding {
    let instances = machine.instances();
    match holder {
        Holder::Running(pid) => {
            return (
                Fail,
                format!("another `kvmlat record` or `watch` is running, as pid {pid}; wait for it, or stop it"),
            );
        }
        Holder::Dead => {
            return (Pass, "an earlier recording was killed; its tracing instance and files will be removed".into());
        }
        Holder::Nobody if instances.iter().any(|name| name == INSTANCE) => {
            let dir = machine.tracefs().join("instances").join(INSTANCE);
            return (
                Fail,
                format!(
                    "someone else has made an instance named {INSTANCE}. If it is not needed: rmdir {}",
                    dir.display()
                ),
            );
        }
        Holder::Nobody => {}
    }
    let is_active = |dir: &str| {
        let file = |name| machine.read_tracefs(&format!("{dir}{name}")).unwrap_or_default();
        file("tracing_on") == "1" && (!file("set_event").is_empty() || !["", "nop"].contains(&&*file("current_tracer")))
    };
    let named = instances.iter().filter(|name| is_active(&format!("instances/{name}/")));
    let top = is_active("").then(|| "the top-level buffer".to_owned());
    let active: Vec<_> = top.into_iter().chain(named.map(|name| format!("instance {name}"))).collect();
    if active.is_empty() {
        (Pass, "not in use".into())
    } else {
        (
            Warn,
            format!(
                "tracing is already on in {}. It is left alone, and its cost will be in the results",
                active.join(", ")
            ),
        )
    }
}

fn vcpus(request: &Request, plan: &Plan) -> Finding {
    let Target { vm, vcpus: measured, .. } = &plan.target;
    let places = |vcpus: &[kvmlat_host::VcpuThread]| {
        let place =
            vcpus.iter().map(|vcpu| format!("vCPU {} on CPU {}", vcpu.index, format_cpu_list(&vcpu.allowed_cpus)));
        place.collect::<Vec<_>>().join(", ")
    };
    let chosen = format_cpu_list(&request.cpus);
    let cpu = request.cpus.first().map_or("CPU".into(), u32::to_string);
    // libvirt confines each vCPU to a cpuset, which taskset cannot widen.
    let pin = |vcpu: &kvmlat_host::VcpuThread| match shlex::try_quote(&vm.name) {
        Ok(name) if vm.libvirt => format!("virsh vcpupin --domain {name} --vcpu {} --cpulist {cpu} --live", vcpu.index),
        _ => format!("taskset -pc {cpu} {}", vcpu.tid),
    };
    if vm.vcpus.is_empty() {
        let remedy = "Start QEMU with -name NAME,debug-threads=on";
        return (
            Warn,
            format!("the vCPU threads of {} cannot be told apart, so their CPUs are unchecked. {remedy}", vm.name),
        );
    }
    if measured.is_empty() {
        let name = &vm.name;
        let places = places(&vm.vcpus);
        let pin = pin(&vm.vcpus[0]);
        return (
            Fail,
            format!(
                "{name} does not run on CPU {chosen}: it has {places}. --cpu takes host CPUs; change it, or pin a vCPU there: {pin}"
            ),
        );
    }
    match measured.iter().find(|vcpu| vcpu.allowed_cpus.len() > 1) {
        Some(vcpu) => {
            let index = vcpu.index;
            let cpus = format_cpu_list(&plan.target.cpus);
            let pin = pin(vcpu);
            (Warn, format!("vCPU {index} of {} is not pinned, so CPUs {cpus} are recorded. To pin it: {pin}", vm.name))
        }
        None => (Pass, format!("{} (pid {}) has {}", vm.name, vm.pid, places(measured))),
    }
}

fn readers(plan: &Plan) -> Finding {
    match &plan.housekeeping[..] {
        [] => (Warn, "every CPU is measured, so trace-cmd's readers must run on the same CPUs as the guest".into()),
        cpus => (Pass, format!("on CPU {}", format_cpu_list(cpus))),
    }
}

fn vsock(plan: &Plan) -> Finding {
    match plan.agent {
        Some(agent) => (Pass, format!("the agent's address is {agent}")),
        None => {
            let device = if plan.target.vm.libvirt {
                "<vsock model='virtio'><cid auto='yes'/></vsock> to its <devices>"
            } else {
                "-device vhost-vsock-pci,guest-cid=3"
            };
            let name = &plan.target.vm.name;
            (
                Fail,
                format!(
                    "{name} has no vsock device. Add {device} and start it again; or pass --agent CID, or --host-only"
                ),
            )
        }
    }
}

fn listening(probe: io::Result<bool>, plan: &Plan) -> Finding {
    use rustix::io::Errno;
    let name = &plan.target.vm.name;
    let error = match probe {
        Ok(true) => return (Pass, "it answers".into()),
        Ok(false) => {
            return (Fail, format!("the agent in {name} is busy with another recording; end that, or restart it"));
        }
        Err(error) => error,
    };
    let remedy = match Errno::from_io_error(&error) {
        Some(Errno::CONNRESET | Errno::CONNREFUSED) => "Start `trace-cmd agent` as root in the guest",
        Some(Errno::AFNOSUPPORT) => "Run `modprobe vhost_vsock` on the host",
        Some(Errno::NODEV) => "No running guest has that vsock address; check --agent",
        _ => "Check that the guest runs and has loaded vmw_vsock_virtio_transport",
    };
    (Fail, format!("no agent answers in {name}: {error}. {remedy}, or pass --host-only"))
}

fn clock(machine: &Machine, plan: &Plan) -> Finding {
    let measured = "the guest's clock can only be measured, to within some microseconds";
    match plan.clock {
        clocks::TSC => (Pass, "exact, from KVM's TSC offsets".into()),
        _ if !machine.has_clock(clocks::TSC) => (Pass, format!("without a TSC, {measured}")),
        _ => {
            let remedy = "Run `mount -t debugfs nodev /sys/kernel/debug`";
            (Warn, format!("KVM's TSC offsets cannot be read, so {measured}. {remedy}"))
        }
    }
}

fn buffers(machine: &Machine, plan: &Plan, sizes: &Sizes) -> Finding {
    let mut text = format!("{} for each host CPU", size::show(sizes.host_buffer_bytes()));
    if sizes.host_buffer.is_none() {
        text += " (not enlarged, since a real-time vCPU that never sleeps would block that)";
    }
    if plan.agent.is_some() {
        text += &format!(", {} for each guest CPU", size::show(sizes.guest_buffer));
    }
    let needed = sizes.host_buffer_bytes() * machine.online_cpus().len() as u64;
    match machine.field("/proc/meminfo", "MemAvailable").and_then(|kib| kib.parse::<u64>().ok()) {
        Some(kib) if needed > kib * size::KIB / 2 => {
            (Fail, format!("{text} would take over half of the free memory; pass a smaller --buffer"))
        }
        _ => (Pass, text),
    }
}

/// Whether the disk has room for the whole recording.
pub fn disk(request: &Request, sizes: &Sizes) -> Finding {
    let dir = request.dir.display();
    let needed = size::show(sizes.disk_bytes);
    let what = if request.is_followed { "kvmlat watch" } else { "--break-at" };
    if request.flight.is_some() && !spool::can_free_space(&request.dir) {
        return (
            Fail,
            format!(
                "{what} needs a file system that can punch holes (ext4, xfs, btrfs, tmpfs), and that of {dir} cannot; choose another with -o"
            ),
        );
    }
    if request.is_followed {
        return (Pass, format!("events wait in {dir}"));
    }
    let free = machine::free_space(&request.dir);
    let rate = size::show(sizes.rate);
    match (free, &request.flight, request.duration) {
        (Some(free), flight, _) if free < sizes.disk_bytes => {
            let less = match flight {
                Some(_) => "pass a smaller --keep".into(),
                None => format!("since events come at up to {rate} a second, keep only a spike with --break-at"),
            };
            let free = size::show(free);
            (Fail, format!("{dir} has {free} free, and about {needed} is needed; choose another with -o, or {less}"))
        }
        (_, Some(_), _) => (Pass, format!("room for about {needed} in {dir}")),
        (Some(free), None, None) => {
            let time = units::duration(sizes.time_left(free, 0, sizes.rate).as_nanos().min(i64::MAX as u128) as i64);
            (Pass, format!("room for about {time} in {dir}, at {rate} of events a second"))
        }
        _ => (Pass, format!("room for about {needed} in {dir}, at {rate} of events a second")),
    }
}
