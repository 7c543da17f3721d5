# shellcheck shell=sh
# What the Intel lab's host has beside lab/host.sh, or in its place.

# The guest takes the short cuts that the host took, which end its command line; see boot.py.
LAB_KERNEL_ARGUMENTS="clocksource=tsc $(sed 's/.*LEVEL=host//' /proc/cmdline)"
export LAB_KERNEL_ARGUMENTS
# Bochs copies memory quickly with string instructions, and slowly with the vector ones that glibc takes for large blocks.
export GLIBC_TUNABLES=glibc.cpu.x86_non_temporal_threshold=0x10000000

# reload_kvm PARAMETER...: ends the guest, and loads kvm_intel anew.
reload_kvm() {
    stop_guest
    rmmod kvm_intel
    insmod /modules/host/*-kvm-intel.ko "$@"
}

# record [FLAGS] [-- COMMAND]: `kvmlat record` into the output directory, or into its subdirectory $INTO.
# It leaves the raw truth beside the recording, for truth.py.
record() {
    into=/out/${INTO:-}
    echo forget >/proc/plant
    guest 'echo forget >/proc/plant'
    # shellcheck disable=SC2046 # the flags are words
    kvmlat record --guest Salamander4 --no-report -o "$into" $(cat /lab/record-flags) "$@"
    cat /proc/plant >"$into/planted-host.txt"
    guest "cat /proc/plant >$into/planted-guest.txt; cp /tmp/cyclictest.txt /tmp/workload-*.txt $into 2>/dev/null || true"
}

# record_into NAME COMMAND...: records one run into that subdirectory. The emulator sometimes stalls a recording's
# start, so it tries twice.
record_into() {
    INTO=$1
    shift
    record --cpu 1 --buffer 4M --guest-buffer 4M -- "$@" && [ -f "/out/$INTO/trace.dat" ] && return
    rm -rf "/out/${INTO:?}"
    record --cpu 1 --buffer 4M --guest-buffer 4M -- "$@"
}
