"""A Java runtime, and the jars that Maven resolves for it."""

import os
import ssl
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies
from xml.sax.saxutils import escape

from streamrec.local.cache import cached
from streamrec.local.conda import conda_environment
from streamrec.local.process import run_to_end
from streamrec.progress import Progress, no_progress

LIGHT_JVM = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Xms64m", "-Xmx1g"]
_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_STORE_PASSWORD = "changeit"  # Java's fixed one; the store holds public certificates only


def java_program(progress: Progress = no_progress) -> Path:
    return _toolchain(progress) / "lib/jvm/bin/java"


def java_command(*artifacts: str, progress: Progress = no_progress) -> list[str]:
    """`java`, with `artifacts` and their dependencies on the class path. Append a main class and its arguments."""
    jars = maven_artifacts(*artifacts, progress=progress)
    return [str(java_program(progress)), *LIGHT_JVM, "-cp", f"{jars}/*"]


def maven_artifacts(*artifacts: str, transitive: bool = True, progress: Progress = no_progress) -> Path:
    """Download each `group:artifact:version[:type[:classifier]]`, unless cached, and return the folder of files."""
    name = artifacts[0].split(":")[1]

    def install(folder: Path, lock: IO[str]) -> None:
        downloaded = 0

        def report(line: str) -> None:
            nonlocal downloaded
            downloaded += "Downloaded from" in line
            progress(f"Downloading {name} (first run only)", 1 - 0.99**downloaded)  # Maven knows no total

        toolchain = _toolchain(progress)
        report("")
        with tempfile.TemporaryDirectory(prefix="streamrec-maven-") as scratch:
            Path(scratch, "pom.xml").write_text(_project(artifacts, transitive))
            Path(scratch, "settings.xml").write_text(f"<settings><proxies>{_proxy()}</proxies></settings>")
            trust = _trust_what_python_trusts(Path(scratch), lock)
            variables = {"JAVA_HOME": str(toolchain / "lib/jvm"), "MAVEN_OPTS": " ".join([*LIGHT_JVM, *trust])}
            command = [
                *[str(toolchain / "bin/mvn"), "--batch-mode", "--strict-checksums", "--global-settings=settings.xml"],
                *["-Dmaven.repo.local=repository", _COPY_DEPENDENCIES, "-DincludeScope=runtime"],
                f"-DoutputDirectory={folder}",
            ]
            run_to_end(f"download {name} with Maven", command, lock, report, cwd=scratch, env=os.environ | variables)

    return cached(name, [*artifacts, f"{transitive=}"], install, progress)


def _toolchain(progress: Progress = no_progress) -> Path:
    return conda_environment("java", "openjdk 25.*", "maven >=3.9.16,<4", progress=progress)


def _trust_what_python_trusts(scratch: Path, lock: IO[str]) -> list[str]:
    """Return JVM options for a trust store of Python's authorities. Java's own lacks those of a company's proxy."""
    (scratch / "authorities").write_bytes(b"".join(ssl.create_default_context().get_ca_certs(binary_form=True)))
    program = Path(__file__).with_name("TrustStore.java")
    command = [str(java_program()), *LIGHT_JVM, str(program), "authorities", "trusted", _STORE_PASSWORD]
    run_to_end("build a certificate store for Maven", command, lock, cwd=scratch)
    return ["-Djavax.net.ssl.trustStore=trusted", f"-Djavax.net.ssl.trustStorePassword={_STORE_PASSWORD}"]


def _project(artifacts: Sequence[str], transitive: bool) -> str:
    everything = f"<exclusion>{_elements(groupId='*', artifactId='*')}</exclusion>"
    exclusions = "" if transitive else f"<exclusions>{everything}</exclusions>"
    parts = "groupId", "artifactId", "version", "type", "classifier"
    dependencies = "".join(
        f"<dependency>{_elements(**dict(zip(parts, artifact.split(':'), strict=False)))}{exclusions}</dependency>"
        for artifact in artifacts
    )
    identity = _elements(modelVersion="4.0.0", groupId="streamrec", artifactId="local", version="1")
    return f"<project>{identity}<dependencies>{dependencies}</dependencies></project>"


def _proxy() -> str:
    """The `<proxy>` element for HTTPS_PROXY and NO_PROXY, which Maven itself ignores."""
    proxies = getproxies()
    if "https" not in proxies:
        return ""
    proxy = urlsplit("//" + proxies["https"].split("://")[-1])
    direct = [host.strip().lstrip("*.") for host in proxies.get("no", "").split(",") if host.strip()]
    fields = _elements(
        host=proxy.hostname or "",
        port=str(proxy.port or 80),
        username=unquote(proxy.username or ""),
        password=unquote(proxy.password or ""),
        nonProxyHosts="|".join(f"{host}|*.{host}" if host else "*" for host in direct),
    )
    return f"<proxy>{fields}</proxy>"


def _elements(**texts: str) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for tag, text in texts.items() if text)
