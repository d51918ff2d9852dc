"""What it takes to build and boot a QEMU guest from Debian's packages."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pmutrace-guest"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
VERDICT = re.compile(r"(\d+) passed, (\d+) failed, (\d+) skipped")
CAUSE = re.compile(r"E  |\S+:\d+: in |FAILED |ERROR |.* SKIPPED")
CRASH = re.compile(r"RIP: |Kernel panic|BUG: ")


def call(*command, **options):
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", **options)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stdout[-4000:]}{done.stderr[-8000:]}")
    return done.stdout


def cached(name, inputs, build):
    """The folder that `build` fills, kept for as long as `inputs` stay the same."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}"
    if not folder.exists():
        for stale in CACHE.glob(f"{name}-*"):
            shutil.rmtree(stale)
        partial = CACHE / f"{name}-partial"
        partial.mkdir()
        build(partial)
        partial.rename(folder)
    return folder


def private_apt(folder, release, architecture):
    """The options for an apt state in `folder`, which leaves the host's untouched."""
    for name in ("lists/partial", "archives/partial", "empty"):
        (folder / name).mkdir(parents=True)
    (folder / "status").touch()
    source = f"deb [signed-by={KEYRING}] http://deb.debian.org/debian {release} main\n"
    (folder / "sources.list").write_text(source)
    settings = {
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "APT::Install-Recommends": "false",
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
        "Dir::Cache": folder,
        "Dir::Etc::SourceList": folder / "sources.list",
        "Dir::Etc::SourceParts": folder / "empty",
        "Dir::State": folder,
        "Dir::State::status": folder / "status",
    }
    options = [f"-o{name}={value}" for name, value in settings.items()]
    call("apt-get", *options, "update", "--error-on=any")
    return options


def download(alias, folder, options):
    """Fetch the package that a metapackage stands for."""
    package = re.search(r"Depends: (\S+)", call("apt-cache", *options, "depends", alias))[1]
    call("apt-get", *options, "download", package, cwd=folder)


def unpack(package, root, *members):
    with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as tar:
        call("tar", "-xC", root, "--keep-directory-symlink", "--wildcards", *members, stdin=tar.stdout)


def cpio(root, output):
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    call("cpio", "--create", "--format=newc", "--owner=0:0", "-O", output, input=names, cwd=root)


def boot(machine, kernel, initrd, arguments, patience, prefix=""):
    """Show what the guest prints. Returns lines that say why it failed, or none if its tests passed.

    QEMU's exit status does not say whether they did.
    """
    command = [*machine, "-kernel", kernel, "-initrd", initrd, "-append", arguments]
    lines = [""]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as qemu:
        watchdog = threading.Timer(patience, qemu.kill)
        watchdog.start()
        try:
            for line in qemu.stdout:
                text = line.decode(errors="replace").rstrip()
                if not text.endswith("reboot: Power down"):
                    lines.append(text)
                    print(f"{prefix}{text}\n", end="", flush=True)
        finally:
            watchdog.cancel()
            qemu.kill()
    if verdict := VERDICT.fullmatch(lines[-1]):
        passed, failed, skipped = map(int, verdict.groups())
        if passed and not failed and not skipped:
            return []
        causes = [*filter(CAUSE.match, lines), lines[-1]]
    else:
        causes = [*lines[-10:], *filter(CRASH.search, lines)]
        causes.append(f"the guest crashed, or gave no verdict within {patience} s")
    return [prefix + cause for cause in causes]
