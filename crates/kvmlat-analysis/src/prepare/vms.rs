//! The VMs that the files' headers and the manifest name.

use std::path::Path;

use kvmlat_engine::KnownVm;
use kvmlat_host::manifest::Manifest;
use tracedat::{Guest, TraceFile, packed};

use crate::recording::Recording;

/// One for each guest's file, in order, and then the others.
pub(super) fn known(recording: &Recording) -> Vec<KnownVm> {
    let mut listed = recording.host().map(|host| host.meta().guests.clone()).unwrap_or_default();
    let mut vms = Vec::new();
    for file in recording.guests() {
        let position = listed.iter().position(|guest| Some(guest.trace_id) == file.meta().trace_id);
        let mut vm = position.map(|position| of_listing(listed.remove(position))).unwrap_or_default();
        vm.name.get_or_insert_with(|| name_from_path(file, recording.host()));
        vms.push(vm);
    }
    vms.extend(listed.into_iter().map(of_listing));
    if let Some(manifest) = recording.manifest() {
        add_from_manifest(&mut vms, manifest);
    }
    vms
}

fn of_listing(guest: Guest) -> KnownVm {
    KnownVm {
        name: Some(guest.name).filter(|name| !name.is_empty()),
        vcpus: guest.vcpus.into_iter().filter(|&(_, tid)| tid > 0).collect(),
        unmeasured: Vec::new(),
    }
}

fn add_from_manifest(vms: &mut Vec<KnownVm>, manifest: &Manifest) {
    for guest in manifest.guests() {
        add(vms, &guest.name, guest.vcpus.iter().map(|vcpu| (vcpu.index, vcpu.tid)).collect());
    }
    for running in manifest.host.iter().flat_map(|host| &host.vms) {
        add(vms, &running.name, running.vcpus.iter().map(|vcpu| (vcpu.index, vcpu.tid)).collect());
    }
    let partly_measured = manifest.guests().filter(|guest| guest.vcpus.iter().any(|vcpu| vcpu.measured));
    for vcpu in partly_measured.flat_map(|guest| &guest.vcpus).filter(|vcpu| !vcpu.measured) {
        for vm in vms.iter_mut().filter(|vm| vm.vcpus.contains(&(vcpu.index, vcpu.tid))) {
            vm.unmeasured.push(vcpu.index);
        }
    }
}

/// Adds a VM, or corrects the one that is the same.
fn add(vms: &mut Vec<KnownVm>, name: &str, vcpus: Vec<(u32, i32)>) {
    let is_same = |vm: &&mut KnownVm| {
        vm.vcpus.iter().any(|own| vcpus.contains(own)) || (vm.vcpus.is_empty() && vm.name.as_deref() == Some(name))
    };
    let same = vms.iter_mut().find(is_same);
    let vm = KnownVm { name: Some(name.into()), vcpus, unmeasured: Vec::new() };
    match same {
        Some(same) => *same = vm,
        None => vms.push(vm),
    }
}

/// trace-cmd names a guest's file after the host's: `trace.dat` and `trace-NAME.dat`.
fn name_from_path(guest: &TraceFile, host: Option<&TraceFile>) -> String {
    let stem = |file: &TraceFile| {
        let label = file.meta().text.as_ref().and_then(|text| text.label.as_deref());
        let name = packed::original_name(label.map_or(file.path(), Path::new));
        Path::new(&name).file_stem().unwrap_or_default().to_string_lossy().into_owned()
    };
    let name = stem(guest);
    let prefix = format!("{}-", host.map_or("trace".into(), stem));
    name.strip_prefix(&prefix).filter(|rest| !rest.is_empty()).map_or_else(|| name.clone(), String::from)
}
