"""Finds a JDK and builds the programs in benches/peers."""

import functools
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from . import ROOT, BenchError
from .processes import log_progress, run_process

SOURCES = ROOT / "benches/peers"
BUILD_DIRECTORY = ROOT / "target/peers"


def read_major_version(jdk: Path) -> int:
    release = jdk / "release"
    version_match = re.search(r'JAVA_VERSION="(\d+)', release.read_text()) if release.is_file() else None
    return int(version_match[1]) if version_match else 0


@functools.cache
def find_java_home() -> Path:
    """Returns JAVA_HOME if it is set, or else the newest JDK, on which the peers are fastest."""
    jdks = list(Path("/usr/lib/jvm").glob("*"))
    if javac_path := shutil.which("javac"):
        jdks.append(Path(javac_path).resolve().parents[1])
    if java_home := os.environ.get("JAVA_HOME"):
        jdks = [Path(java_home)]
    supported_jdks = [jdk for jdk in jdks if (jdk / "bin/javac").exists() and read_major_version(jdk) >= 25]
    if not supported_jdks:
        raise BenchError("the peers need a JDK, 25 or later: install one, and set JAVA_HOME to it")
    return max(supported_jdks, key=read_major_version)


def build_peers() -> None:
    stamp_file = BUILD_DIRECTORY / "built"
    if stamp_file.exists() and all(path.stat().st_mtime < stamp_file.stat().st_mtime for path in SOURCES.rglob("*")):
        return
    log_progress("building the peers")
    run_process(
        ["mvn", "--batch-mode", "--quiet", "--file", SOURCES / "pom.xml", "compile"],
        {"JAVA_HOME": str(find_java_home())},
    )
    stamp_file.touch()


def build_launcher() -> list[str]:
    """Returns a `java` command that logs only errors."""
    quiet_options = ["--enable-native-access=ALL-UNNAMED", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
    return [str(find_java_home() / "bin/java"), *quiet_options]


def build_command(module: str, main_class: str, options: Sequence[str]) -> list[str]:
    classpath = f"{BUILD_DIRECTORY / module / 'classes'}:{(BUILD_DIRECTORY / module / 'classpath').read_text()}"
    return [*build_launcher(), *options, "-cp", classpath, main_class]
