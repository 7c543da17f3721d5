//! Which files there are.

use kvmlat_host::{Snapshot, paths};

use super::pending::Pending;
use super::{domain, tuned};
use crate::edit::Edit;

/// Each file's path and text, for the `kept` values and what is `pending`. `snapshot` has those values in force.
pub fn files(kept: &[Edit], pending: &Pending, snapshot: &Snapshot) -> Vec<(String, String)> {
    let is_last = |&(at, edit): &(usize, &Edit)| !kept[at + 1..].iter().any(|later| later.has_target_of(edit));
    let kept: &[Edit] = &kept.iter().enumerate().filter(is_last).map(|(_, edit)| edit.clone()).collect::<Vec<_>>();
    let sysctls: String = kept.iter().filter_map(sysctl).collect();
    let mut files = Vec::new();
    let profile = tuned::Profile::of(kept, &sysctls, snapshot);
    if let Some(profile) = profile {
        files.push((format!("tuned/{}/tuned.conf", profile.name), profile.conf));
        files.extend(profile.script.map(|script| (format!("tuned/{}/script.sh", profile.name), script)));
    }
    if !sysctls.is_empty() {
        files.push(("sysctl.conf".into(), format!("# Copy this to /etc/sysctl.d/90-kvmlat.conf.\n{sysctls}")));
    }
    if !pending.boot_options.is_empty() {
        files.push(("boot-options.txt".into(), pending.boot_options.join(" ") + "\n"));
    }
    files.extend(
        snapshot.vm().and_then(|vm| domain::xml(vm, kept, &pending.vmm_options)).map(|xml| ("domain.xml".into(), xml)),
    );
    files
}

fn sysctl(edit: &Edit) -> Option<String> {
    match edit {
        Edit::File { path, value } if path.starts_with("/proc/sys/") => {
            Some(format!("{} = {value}\n", paths::setting_name(path)))
        }
        _ => None,
    }
}
