//! Kernel command lines, the boot loader's file that holds one, and libvirt's domains.
#![no_main]

use kvmlat_tuning::audit::Audit;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &str| {
    for check in [Audit::of_cmdline, Audit::of_guest_cmdline, Audit::of_domain] {
        std::hint::black_box(check(text, &[]).map(|audit| audit.fix_script()).is_ok());
    }
});
