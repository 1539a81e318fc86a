"""A real Schema Registry on loopback: Apicurio's, which speaks Confluent's API and keeps schemas in memory."""

import tarfile
from urllib.request import ProxyHandler, build_opener

from streamrec.local.cache import cached
from streamrec.local.java import LIGHT_JVM, java_program, maven_artifacts
from streamrec.local.process import Guarded
from streamrec.local.server import HOST, LocalServer
from streamrec.progress import no_progress

ARTIFACT = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"


class LocalRegistry(LocalServer):
    """`with LocalRegistry(folder) as registry`: `.url`, and `.kill()` and `.start()`, after which it is empty."""

    name = "Schema Registry"

    def __init__(self, folder):
        super().__init__(folder, no_progress)

    def _set_up(self):
        self._jar = next(cached("apicurio", [ARTIFACT], _unpack, no_progress).glob("*-runner.jar"))
        self.port = self._port("http")
        self.url = f"http://{HOST}:{self.port}/apis/ccompat/v6"

    def _launch(self, log):
        listen = [f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={self.port}"]
        command = [java_program(), *LIGHT_JVM, *listen, "-jar", self._jar]
        return Guarded(command, self._lock, stdout=log, cwd=self.folder)

    def _answers(self):
        try:
            build_opener(ProxyHandler({})).open(f"{self.url}/subjects", timeout=10).close()
        except OSError:
            return False
        return True


def _unpack(folder, _lock):
    with tarfile.open(next(maven_artifacts(ARTIFACT, transitive=False).glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
