#!/bin/sh
# Written by `kvmlat audit --fix-script`. Read `apply` below, and delete what you do not want.
#
#   sh THIS_FILE        makes the changes, as root, and notes each old value
#   sh THIS_FILE undo   puts the old values back
#
# No change outlasts a reboot. To rehearse on a copy of /proc and /sys, set KVMLAT_ROOT to its
# directory: files are then changed in the copy, and tasks and services are left alone.
# shellcheck disable=SC2317,SC2329 # an audit need not use every function
set -u

kernel='' online='' guest_cpus='' host_cpus='' vmm_pid='' vmm_name='' kept_irqs=''

apply() {
    # STEPS
    return
}

root=${KVMLAT_ROOT:-}
journal=$root/run/kvmlat-audit.undo
status=0

complain() {
    echo "failed: $*" >&2
    status=1
}

# note KIND TARGET OLD: remembers one change for undo.
note() {
    echo "$*" >>"$journal" || exit 2
}

# put FILE VALUE
put() {
    if ! old=$(cat "$root$1"); then
        complain "cannot read $1"
        return
    fi
    case $old in *\[*\]*) old=${old#*\[} old=${old%%\]*} ;; esac
    [ "$old" != "$2" ] || return
    if echo "$2" >"$root$1"; then
        note file "$1" "$old"
        echo "$1: $old -> $2"
    else
        complain "cannot write $2 to $1"
    fi
}

# narrowed CPUS KEPT_IDS: reads lines of `.../ID/FILE:...CPU_LIST`. For each list that has one of
# CPUS, unless its ID is kept, prints the ID, that list, and what the host's CPUs leave of it.
narrowed() {
    awk -v guest="$1" -v host="$host_cpus" -v kept="$2" '
        function expand(list, set,    n, i, items, ends, cpu, top) {
            split("", set)
            n = split(list, items, ",")
            for (i = 1; i <= n; i++) {
                if (split(items[i], ends, "-") == 1) ends[2] = ends[1]
                for (cpu = ends[1] + 0; cpu <= ends[2] + 0; cpu++) set[top = cpu] = 1
            }
            return top
        }
        BEGIN { expand(guest, guests); expand(host, hosts); expand(kept, keep) }
        {
            n = split($0, words, /[:\t ]+/)
            id = path[split(words[1], path, "/") - 1]
            top = expand(words[n], allowed)
            hit = 0; rest = ""; first = -1
            for (cpu = 0; cpu <= top + 1; cpu++) {
                if ((cpu in allowed) && (cpu in guests)) hit = 1
                if ((cpu in allowed) && (cpu in hosts)) {
                    if (first < 0) first = cpu
                } else if (first >= 0) {
                    rest = rest "," first (first < cpu - 1 ? "-" (cpu - 1) : "")
                    first = -1
                }
            }
            if (hit && !(id in keep)) print id, words[n], (rest == "" ? host : substr(rest, 2))
        }'
}

# The kernel refuses to move managed and per-CPU interrupts, which is no failure.
move_irqs() {
    (cd "$root/proc/irq" && grep -sH . ./*/smp_affinity_list) | narrowed "$guest_cpus" "$kept_irqs" |
    while read -r irq old new; do
        if { echo "$new" >"$root/proc/irq/$irq/smp_affinity_list"; } 2>/dev/null; then
            note file "/proc/irq/$irq/smp_affinity_list" "$old"
            echo "IRQ $irq: CPUs $old -> $new"
        else
            echo "IRQ $irq stays on CPUs $old: the kernel does not let it move"
        fi
    done
}

rehearsing() {
    [ -n "$root" ] && echo "not on a copy: $*"
}

# stat_field TID N: field N of the thread's stat, as proc(5) numbers them.
stat_field() {
    { read -r line <"/proc/$1/task/$1/stat"; } 2>/dev/null || return
    skip=$(($2 - 3))
    # shellcheck disable=SC2086 # the fields after the name are plain words
    set -- ${line##*) }
    shift "$skip"
    echo "$1"
}

# Ids are used again, so undo knows a thread by its id and its start time.
identity() {
    echo "$1@$(stat_field "$1" 22)"
}

# Moves the threads that `narrowed` lists. Likewise, the kernel refuses to move its per-CPU threads.
move() {
    moved=0
    while read -r tid old new; do
        if taskset -pc "$new" "$tid" >/dev/null 2>&1; then
            note cpus "$(identity "$tid")" "$old"
            moved=$((moved + 1))
        fi
    done
    echo "$1 moved: $moved"
}

move_tasks() {
    rehearsing "moving tasks" && return
    grep -sH Cpus_allowed_list /proc/[0-9]*/task/[0-9]*/status | grep -v "^/proc/$vmm_pid/" |
        narrowed "$guest_cpus" "" | move tasks
}

# move_vmm_threads CPUS VCPU_TIDS. A VMM's workers come and go, so they are looked for now.
move_vmm_threads() {
    rehearsing "moving the VMM's threads" && return
    grep -sH Cpus_allowed_list "/proc/$vmm_pid"/task/[0-9]*/status | narrowed "$1" "$2" | move "threads of the VMM"
}

# is_running PID TID
is_running() {
    [ -d "/proc/$1/task/$2" ] && return
    complain "thread $2 of the VM is gone; audit again"
    return 1
}

# pin PID TID CPUS
pin() {
    rehearsing "pinning thread $2" && return
    is_running "$1" "$2" || return
    old=$(sed -n 's/^Cpus_allowed_list:[[:space:]]*//p' "/proc/$1/task/$2/status")
    if taskset -pc "$3" "$2" >/dev/null; then
        note cpus "$(identity "$2")" "$old"
        echo "thread $2: CPUs $old -> $3"
    else
        complain "cannot pin thread $2"
    fi
}

# fifo PID TID PRIORITY
fifo() {
    rehearsing "setting the priority of thread $2" && return
    is_running "$1" "$2" || return
    case $(stat_field "$2" 41) in 1) old=f ;; 2) old=r ;; 3) old=b ;; 5) old=i ;; *) old=o ;; esac
    old="$old $(stat_field "$2" 40)"
    if chrt -f -p "$3" "$2" >/dev/null; then
        note policy "$(identity "$2")" "$old"
        echo "thread $2: SCHED_FIFO $3"
    else
        complain "cannot set the priority of thread $2"
    fi
}

stop_service() {
    rehearsing "stopping $1" && return
    if systemctl is-active --quiet "$1" && systemctl stop "$1"; then
        note service "$1" running
        echo "$1: stopped"
    elif grep -qsx "$1" /proc/[0-9]*/comm; then
        complain "cannot stop $1"
    fi
}

# restore KIND TARGET OLD. A thread or an interrupt that has gone needs nothing.
restore() {
    case $1 in
    file) [ ! -e "$root$2" ] || echo "$3" >"$root$2" ;;
    cpus) [ "$(identity "${2%@*}")" != "$2" ] || taskset -pc "$3" "${2%@*}" >/dev/null ;;
    policy) [ "$(identity "${2%@*}")" != "$2" ] || chrt "-${3% *}" -p "${3#* }" "${2%@*}" >/dev/null ;;
    service) systemctl start "$2" ;;
    esac
}

reversed() {
    awk '{ lines[NR] = $0 } END { for (i = NR; i > 0; i--) print lines[i] }'
}

# Latest first, so that after two runs the oldest value is the one that stays. What fails is kept.
undo() {
    if [ ! -s "$journal" ]; then
        echo "nothing to undo"
        return
    fi
    reversed <"$journal" | while read -r kind target old; do
        restore "$kind" "$target" "$old" >&2 || echo "$kind $target $old"
    done | reversed >"$journal.left" || exit 2
    if [ -s "$journal.left" ]; then
        mv "$journal.left" "$journal"
        complain "could not restore what is listed in $journal"
    else
        rm "$journal" "$journal.left"
        echo "all changes are undone"
    fi
}

# differs FILE AUDITED
differs() {
    [ -n "$2" ] && [ -e "$root$1" ] && [ "$(cat "$root$1")" != "$2" ]
}

case ${1:-apply} in
apply)
    if differs /proc/sys/kernel/osrelease "$kernel" || differs /sys/devices/system/cpu/online "$online"; then
        echo "this is not the audited host, which has kernel $kernel and CPUs $online; audit again" >&2
        exit 2
    fi
    if [ -z "$root" ] && [ -n "$vmm_pid" ] &&
        { [ ! -d "/proc/$vmm_pid" ] || differs "/proc/$vmm_pid/comm" "$vmm_name"; }; then
        echo "the audited VM, process $vmm_pid, no longer runs; audit again" >&2
        exit 2
    fi
    if ! mkdir -p "$root/run" || ! touch "$journal"; then
        echo "cannot keep the old values, so nothing was changed; run this as root" >&2
        exit 2
    fi
    apply
    ;;
undo) undo ;;
*)
    echo "usage: sh $0 [undo]" >&2
    exit 2
    ;;
esac
exit "$status"
