//! The remedies that entries of several groups share.

use crate::advice::condition::{self, Condition};
use crate::advice::entry::{Remedy, remedy};
use crate::settings::table::{guest, kernel, starvation};

pub const ISOLATE: Remedy = remedy("Boot the host with `{command}`.")
    .sets(kernel::ISOLATION)
    .in_general("isolcpus={isolcpus}")
    .named("isolate");

pub const TICKLESS: Remedy = remedy("Boot the host with `{command}`.")
    .sets(kernel::NOHZ_FULL)
    .in_general("nohz_full={nohz_full}")
    .when(Condition::Test(condition::can_stop_tick))
    .named("stop-tick");

pub const RAISE_VCPU: Remedy = remedy("Give the vCPU a real-time priority: {raise}.{unless_raised}")
    .acts_through(starvation::VCPU_PRIORITY)
    .costs("A real-time vCPU that never idles starves the CPU's kernel workers.")
    .when(Condition::Test(condition::vcpu_real_time))
    .named("raise-vcpu");

pub const PIN_VCPU: Remedy = remedy("The vCPU {whereabouts}. Pin it: {pin}.")
    .acts_through(guest::VCPU_PINNING)
    .only_lessens()
    .costs("The vCPU can then not leave that CPU when it is busy.")
    .when(Condition::Test(condition::is_unpinned));

/// What a vCPU that is not pinned needs before any other remedy.
pub const GROUNDWORK: &[Remedy] = &[PIN_VCPU, ISOLATE.only_lessens(), RAISE_VCPU.only_lessens()];

pub const STOP_BURST: Remedy = remedy(
    "No setting makes so many exits fast. Stop {guest_task} from making them in a row, or run it on another vCPU. \
     `kvmlat explain --events` gives the code's address in kvm_exit.",
)
.removes_cause()
.when(Condition::Test(condition::is_burst))
.named("stop-burst");

pub const FIND_SENDER: Remedy =
    remedy("To learn who asks for it, run `{record}`. If that names no sender, add `--events full`.")
        .when(Condition::Test(condition::lacks_sender))
        .named("find-sender");

pub const RECORD_MORE: Remedy = remedy("To see what ran, use `{record} --events full`.").named("record-more");
