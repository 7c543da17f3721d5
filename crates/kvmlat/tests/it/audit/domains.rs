//! The review of a libvirt domain's XML.

use kvmlat_tuning::audit::Status::{Fail, Ok, Unknown, Warn};
use kvmlat_tuning::audit::{Audit, Status};

use crate::support::{kvmlat, repo};

const TUNED: &str = "<domain type='kvm'><name>rt</name><vcpu>2</vcpu><iothreads>1</iothreads>
    <memoryBacking><hugepages/><locked/></memoryBacking>
    <cputune><vcpupin vcpu='0' cpuset='2-3'/><vcpupin vcpu='1' cpuset='4'/><emulatorpin cpuset='0-4,^4'/>
      <iothreadpin iothread='1' cpuset='1'/><vcpusched vcpus='1' scheduler='fifo' priority='1'/><quota>-1</quota></cputune>
    <cpu mode='host-passthrough'></cpu><features><pmu state='off'/></features>
    <clock><timer name='hpet' present='no'/><timer name='pit' tickpolicy='discard'/></clock>
    <devices><memballoon model='none'/><interface type='bridge'><model type='virtio'/></interface>
      <controller type='scsi' model='virtio-scsi'/>
      <controller type='usb' model='none'/><video><model type='none'/></video></devices></domain>";

/// The rule, how it must come out, and the text to replace.
const SPOILT: &[(&str, Status, &str, &str)] = &[
    ("accelerator", Fail, "'kvm'", "'qemu'"),
    ("vcpu-pinning", Fail, "'2-3'", "'2-4'"),
    ("vcpu-pinning", Fail, "<vcpupin vcpu='0' cpuset='2-3'/>", ""),
    ("emulator-threads", Fail, ",^4", ""),
    ("emulator-threads", Warn, ">1</iothreads>", ">2</iothreads><iothreadids><iothread id='1'/></iothreadids>"),
    ("emulator-threads", Warn, "<iothreadpin iothread='1' cpuset='1'/>", ""),
    ("vcpu-priority", Warn, "priority='1'", "priority='99'"),
    ("cpu-quota", Warn, "-1<", "50000<"),
    ("memory-locked", Warn, "<locked/>", "<allocation mode='ondemand'/>"),
    ("memory-huge-pages", Warn, "<hugepages/>", "<nosharepages/>"),
    ("balloon", Warn, "<memballoon model='none'/>", ""),
    ("cpu-model", Warn, "</cpu>", "<feature policy='disable' name='tsc-deadline'/></cpu>"),
    ("cpu-model", Warn, "host-passthrough", "custom"),
    ("pmu", Warn, "'off'", "'on'"),
    ("timers", Warn, "'discard'", "'delay'"),
    ("emulated-devices", Warn, "'virtio'", "'e1000'"),
    ("emulated-devices", Warn, "virtio-scsi", "lsilogic"),
    ("emulated-devices", Warn, "<controller type='usb' model='none'/>", ""),
    (
        "emulated-devices",
        Unknown,
        "</domain>",
        "<commandline><arg value='-device'/><arg value='e1000'/></commandline></domain>",
    ),
];

fn faults(xml: &str) -> Vec<(&'static str, Status)> {
    let checks = Audit::of_domain(xml, &[]).unwrap().checks;
    checks.into_iter().filter(|check| check.status != Ok).map(|check| (check.id, check.status)).collect()
}

#[test]
fn a_tuned_domain_passes_and_each_fault_is_found_alone() {
    assert_eq!(faults(&format!("$ virsh dumpxml rt\n```xml\n{TUNED}\n```")), []);
    for &(id, status, good, bad) in SPOILT {
        assert_eq!(faults(&TUNED.replace(good, bad)), [(id, status)], "{bad}");
    }
    let docs = std::fs::read_to_string(repo("docs/audit.md")).unwrap();
    for check in Audit::of_domain(TUNED, &[]).unwrap().checks {
        assert!(docs.contains(&format!("`{}`", check.id)), "{}", check.id);
    }
}

#[test]
fn huge_pages_count_only_if_every_numa_cell_has_them() {
    let with_pages = |nodeset: &str| {
        let pages = format!("<hugepages><page size='1' unit='G' nodeset='{nodeset}'/></hugepages>");
        faults(
            &TUNED
                .replace("<hugepages/><locked/>", &pages)
                .replace("</cpu>", "<numa><cell id='0'/><cell id='1'/></numa></cpu>"),
        )
    };
    assert_eq!(with_pages("0-1"), []);
    assert_eq!(with_pages("0"), [("memory-locked", Warn), ("memory-huge-pages", Warn), ("ksm", Warn)]);
}

#[test]
fn a_desktop_domain_is_told_of_its_emulator_and_of_the_option_that_unlocks_it() {
    let found = faults(&std::fs::read_to_string(repo("fixtures/hosts/desktop-domain.xml")).unwrap());
    for fault in [("emulator-threads", Fail), ("overcommit-options", Fail), ("ksm", Warn), ("emulated-devices", Warn)] {
        assert!(found.contains(&fault), "{found:?}");
    }
}

#[test]
fn what_is_no_whole_domain_gets_a_clear_error() {
    let deep = format!("<domain>{}", "<a>".repeat(100_000));
    let cases = [
        ("<network/>", "no <domain>"),
        (&TUNED[..200], "XML is broken"),
        (&deep, "XML is broken"),
        (&TUNED.replace("'2-3'", "'3-2'"), "cpuset of <vcpupin>"),
        (&TUNED.replace(">2<", ">99999999<"), "<vcpu> holds no usable number"),
    ];
    for (text, words) in cases {
        let run = kvmlat().args(["audit", "--domain", "-"]).write_stdin(text).assert().code(2);
        let error = String::from_utf8_lossy(&run.get_output().stderr).replace('\n', " ");
        assert!(error.contains(words), "{error}");
    }
}
