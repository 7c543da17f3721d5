"""Runs one scenario in the Intel lab. lab/run calls this.

The emulator boots the host and the usual guest, and then stops. A scenario runs in a copy of that process, so a machine
that is kept serves the next scenario too, from the same state. `serve` is the other end of this.
"""

import argparse
import contextlib
import hashlib
import io
import os
import shutil
import signal
import struct
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable
from pathlib import Path

import boot

# Where the disk holds a parcel; see door.c.
PARCEL_AT = (1 << 20) * boot.SECTOR_BYTES
BOOT_PARCEL, SCENARIO_PARCEL = 1, 2


class Machine:
    def __init__(self, cache: Path, timeout: float) -> None:
        self.cache = cache
        self.directory = cache / "machine"
        self.output = self.directory / "output.log"
        self.timeout = timeout
        self.pid = self.find_kept()

    def find_kept(self) -> int | None:
        """Process ids are reused, so the process must also still be in the machine's directory."""
        with contextlib.suppress(OSError, ValueError):
            pid = int((self.directory / "pid").read_text())
            if Path(f"/proc/{pid}/cwd").samefile(self.directory) and os.getsid(pid) == pid:
                return pid
        return None

    def stamp(self) -> str:
        parts = [self.cache / "bochs.stamp", self.cache / "image/stamp", Path(boot.__file__)]
        contents = [part.read_bytes() for part in parts]
        return hashlib.sha256(b"".join([*contents, boot.HOST_ARGUMENTS.encode()])).hexdigest()

    def is_ready(self) -> bool:
        stamp = self.directory / "stamp"
        return self.state() == "T" and stamp.exists() and stamp.read_text() == self.stamp()

    def state(self) -> str:
        """The emulator's process state: T while it is stopped, and Z when it has ended."""
        try:
            return Path(f"/proc/{self.pid}/stat").read_text().rpartition(") ")[2][0]
        except OSError:
            return "Z"

    def boot(self, share: Path) -> None:
        print("lab: booting host and guest, which takes about two minutes on an idle core", file=sys.stderr)
        self.discard()
        self.directory.mkdir()
        boot.write_machine(self.directory, self.cache / "image")
        self.send(BOOT_PARCEL, share, without="kvmlat")
        with self.output.open("ab") as output:
            self.pid = subprocess.Popen(
                [self.cache / "bochs", "-q", "-f", "bochsrc"],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            ).pid
        (self.directory / "pid").write_text(str(self.pid))
        self.follow("lab: booted", lambda: self.state() != "Z")
        os.kill(self.pid, signal.SIGUSR1)
        self.wait_until_stopped()
        (self.directory / "memory").unlink()
        (self.directory / "stamp").write_text(self.stamp())

    def run(self, share: Path, out: Path) -> None:
        assert self.pid
        self.output.write_bytes(b"")
        self.send(SCENARIO_PARCEL, share)
        os.kill(self.pid, signal.SIGCONT)
        try:
            self.follow("lab: finished", lambda: self.state() not in "TZ")
            self.receive(out)
        finally:
            with contextlib.suppress(OSError):
                for copy in Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split():
                    os.kill(int(copy), signal.SIGKILL)
            self.wait_until_stopped()

    def wait_until_stopped(self) -> None:
        deadline = time.monotonic() + self.timeout
        while self.state() not in "TZ" and time.monotonic() < deadline:
            time.sleep(0.05)

    def follow(self, last_line: str, is_running: Callable[[], bool]) -> None:
        """Passes on the host's output, up to that line."""
        deadline = time.monotonic() + self.timeout
        seen = b""
        with self.output.open("rb") as output:
            while f"{last_line}\n".encode() not in seen:
                time.sleep(0.2)
                news = output.read()
                sys.stderr.buffer.write(news)
                sys.stderr.flush()
                seen += news
                if not is_running():
                    raise SystemExit("lab: the emulator failed; see lab.log in the output directory")
                if time.monotonic() > deadline:
                    raise SystemExit(f"lab: the emulator ran for over {self.timeout:.0f} s (LAB_TIMEOUT)")

    def send(self, number: int, directory: Path, without: str | None = None) -> None:
        parcel = io.BytesIO()
        with tarfile.open(fileobj=parcel, mode="w", format=tarfile.USTAR_FORMAT) as archive:
            archive.add(directory, ".", filter=lambda member: None if Path(member.name).name == without else member)
        label = struct.pack("<II", number, parcel.tell()).ljust(boot.SECTOR_BYTES, b"\0")
        with (self.directory / "disk").open("r+b") as disk:
            disk.seek(PARCEL_AT)
            disk.write(label + parcel.getvalue())

    def receive(self, out: Path) -> None:
        with (self.directory / "disk").open("rb") as disk:
            disk.seek(PARCEL_AT)
            _, length = struct.unpack_from("<II", disk.read(boot.SECTOR_BYTES))
            parcel = io.BytesIO(disk.read(length))
        with tarfile.open(fileobj=parcel) as archive:
            for member in archive:
                target = out / member.name
                content = archive.extractfile(member) if member.isfile() else None
                if content and target.resolve().is_relative_to(out.resolve()):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(content.read())

    def save_log(self, path: Path) -> None:
        logs = [self.directory / "console.log", self.directory / "bochs.log", self.output]
        path.write_bytes(b"".join(log.read_bytes() for log in logs if log.exists()))

    def discard(self) -> None:
        if self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.pid = None
        shutil.rmtree(self.directory, ignore_errors=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="the directory with Bochs and the image")
    parser.add_argument("share", type=Path, help="what the host sees as /lab")
    parser.add_argument("out", type=Path, help="where the host's /out goes")
    parser.add_argument("--timeout", type=float, required=True, help="seconds for the boot, and for the scenario")
    parser.add_argument("--keep", action="store_true", help="leave the booted machine for the next run")
    arguments = parser.parse_args()
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda *_: sys.exit(130))

    machine = Machine(arguments.cache.resolve(), arguments.timeout)
    try:
        if not machine.is_ready():
            machine.boot(arguments.share)
        machine.run(arguments.share, arguments.out)
    finally:
        machine.save_log(arguments.out / "lab.log")
        if not (arguments.keep and machine.is_ready()):
            machine.discard()


if __name__ == "__main__":
    main()
