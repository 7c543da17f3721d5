"""Writes the files from which Bochs boots the host: its configuration, its memory and its disk."""

import os
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

MIB = 1 << 20
MEMORY_BYTES = 1536 * MIB
SECTOR_BYTES = 512
CYLINDERS, HEADS, SECTORS_PER_TRACK = 2080, 16, 63
# clock.cc loads the memory file here. Its first page describes the boot, and the kernel follows at 16 MiB.
START_INFO = 16 * MIB - 4096

# Host and guest skip what takes long in an emulator and has no bearing on latency.
COMMON_ARGUMENTS = (
    "preempt=full no_timer_check init_on_alloc=0 noxsave rodata=off audit=0 lsm=capability no5lvl 8250.nr_uarts=1 "
    "transparent_hugepage=never initcall_blacklist=init_kprobe_trace,load_system_certificate_list,init_ima,init_evm,"
    "jent_mod_init,i8042_init,slab_sysfs_init LAB=intel"
)
# What the scenario adds to the host's command line.
SCENARIO_ARGUMENTS = os.environ.get("LAB_HOST_ARGUMENTS", "")
HOST_ARGUMENTS = (
    "console=ttyS0,115200 loglevel=3 mitigations=off nokaslr tsc=reliable tsc_early_khz=1000000 nowatchdog "
    f"cryptomgr.notests pci=noacpi isolcpus=1,2 irqaffinity=0 {SCENARIO_ARGUMENTS} LEVEL=host {COMMON_ARGUMENTS}"
)

CONFIGURATION = f"""
memory: guest={MEMORY_BYTES // MIB}, host={MEMORY_BYTES // MIB}
cpu: model=corei7_icelake_u, count=3, ips=1000000000, ignore_bad_msrs=1, reset_on_triple_fault=0, msrs=msrs
clock: sync=none, time0=1700000000
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/vgabios/vgabios.bin
vga: extension=none, update_freq=1, realtime=0
display_library: nogui
speaker: enabled=0
ata0-master: type=disk, path=disk, mode=flat, cylinders={CYLINDERS}, heads={HEADS}, spt={SECTORS_PER_TRACK}
boot: disk
com1: enabled=1, mode=file, dev=console.log
com2: enabled=1, mode=null
port_e9_hack: enabled=1
log: bochs.log
panic: action=fatal
error: action=ignore
info: action=ignore
"""

# Registers that Bochs lacks, with their values: MISC_ENABLE with fast strings on, MPERF, APERF and DEBUGCTL.
MSRS = {0x1A0: 1, 0xE7: 0, 0xE8: 0, 0x1D9: 0}


class Segment(NamedTuple):
    """A program header of a 64-bit ELF file."""

    kind: int
    flags: int
    offset: int
    virtual_address: int
    address: int
    file_bytes: int
    memory_bytes: int
    alignment: int


PT_LOAD, PT_NOTE = 1, 4


def segments(elf: bytes, kind: int) -> Iterator[tuple[Segment, bytes]]:
    (table,) = struct.unpack_from("<Q", elf, 32)
    size, count = struct.unpack_from("<HH", elf, 54)
    for index in range(count):
        segment = Segment(*struct.unpack_from("<II6Q", elf, table + index * size))
        if segment.kind == kind:
            yield segment, elf[segment.offset : segment.offset + segment.file_bytes]


def round_up(number: int, unit: int) -> int:
    return (number + unit - 1) // unit * unit


def pvh_entry(kernel: bytes) -> int:
    """The address in the note XEN_ELFNOTE_PHYS32_ENTRY."""
    for _, notes in segments(kernel, PT_NOTE):
        while notes:
            name_bytes, value_bytes, kind = struct.unpack_from("<III", notes)
            value = 12 + round_up(name_bytes, 4)
            if kind == 18 and notes[12:].startswith(b"Xen\0"):
                return int.from_bytes(notes[value : value + 4], "little")
            notes = notes[value + round_up(value_bytes, 4) :]
    raise SystemExit("lab: the kernel has no PVH entry")


def write_memory(path: Path, kernel: bytes, initrd: bytes) -> None:
    loaded = list(segments(kernel, PT_LOAD))
    kernel_end = max(segment.address + segment.memory_bytes for segment, _ in loaded)
    initrd_at = round_up(kernel_end, 2 * MIB) + 2 * MIB
    modules_at, regions_at, arguments_at = START_INFO + 0x100, START_INFO + 0x200, START_INFO + 0x400

    ram, reserved, acpi = 1, 2, 3
    acpi_at = MEMORY_BYTES - 0x10000
    regions = [(0, 0x9F000, ram), (0x9F000, MIB, reserved), (MIB, acpi_at, ram), (acpi_at, MEMORY_BYTES, acpi)]
    # The fields of struct hvm_start_info: magic, version, flags, modules, and where the rest is.
    start_info = struct.pack("<4I4Q2I", 0x336EC578, 1, 0, 1, modules_at, arguments_at, 0, regions_at, len(regions), 0)

    contents = {segment.address: content for segment, content in loaded}
    contents[initrd_at] = initrd
    contents[START_INFO] = start_info
    contents[modules_at] = struct.pack("<4Q", initrd_at, len(initrd), 0, 0)
    contents[regions_at] = b"".join(struct.pack("<QQII", start, end - start, kind, 0) for start, end, kind in regions)
    contents[arguments_at] = HOST_ARGUMENTS.encode()
    with path.open("wb") as memory:
        for address, content in contents.items():
            memory.seek(address - START_INFO)
            memory.write(content)


def write_disk(path: Path, entry: int) -> None:
    source = Path(__file__).with_name("boot.S")
    flat_binary = ["-nostdlib", "-static", "-Wl,--oformat=binary,-Ttext=0x7c00,-e,0x7c00,--build-id=none"]
    subprocess.run(
        ["cc", f"-DSTART_INFO={START_INFO}", f"-DENTRY={entry}", *flat_binary, source, "-o", path], check=True
    )
    with path.open("r+b") as disk:
        disk.truncate(CYLINDERS * HEADS * SECTORS_PER_TRACK * SECTOR_BYTES)


def write_machine(directory: Path, image: Path) -> None:
    kernel = (image / "host-kernel").read_bytes()
    write_memory(directory / "memory", kernel, (image / "initrd").read_bytes())
    write_disk(directory / "disk", pvh_entry(kernel))
    (directory / "bochsrc").write_text(CONFIGURATION)
    # A line has the register, its type, and in halves its value, its reserved bits and its ignored bits.
    (directory / "msrs").write_text("".join(f"{msr:#x} 0 0 {value:x} 0 0 0 0\n" for msr, value in MSRS.items()))
