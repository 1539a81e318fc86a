import base64
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from streamrec.errors import StreamrecError
from streamrec.local import cache, java
from streamrec.local.cache import cached
from streamrec.local.conda import conda_environment
from streamrec.local.server import HOST
from streamrec.progress import no_progress


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def refusing_proxy():
    """Yields a URL with a password, and the credentials that each request came with."""
    credentials = []

    class Refuse(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            credentials.append(self.headers["Proxy-Authorization"])
            self.send_response(407)
            self.send_header("Proxy-Authenticate", 'Basic realm="test"')
            self.end_headers()

    with ThreadingHTTPServer((HOST, 0), Refuse) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        yield f"http://user:se%3Ccret@{HOST}:{proxy.server_port}", credentials
        proxy.shutdown()


def writing(name):
    def install(folder, lock):
        folder.mkdir()
        (folder / name).touch()

    return install


def test_two_first_runs_install_once(empty_cache):
    installing, waiting = threading.Event(), threading.Event()

    def slowly(folder, lock):
        installing.set()
        assert waiting.wait(60)
        writing("first")(folder, lock)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(cached, "tool", ["1"], slowly, no_progress)
        assert installing.wait(60)
        second = cached("tool", ["1"], writing("second"), lambda *_: waiting.set())
    assert first.result() == second
    assert [file.name for file in second.glob("[!.]*")] == ["first"]


def test_an_interrupted_install_starts_again_from_nothing(empty_cache):
    def interrupted(folder, lock):
        writing("half")(folder, lock)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("tool", ["1"], interrupted, no_progress)
    folder = cached("tool", ["1"], writing("whole"), no_progress)
    assert [file.name for file in folder.glob("[!.]*")] == ["whole"]


def test_another_version_is_installed_anew(empty_cache):
    cached("tool", ["1"], writing("old"), no_progress)
    assert (cached("tool", ["2"], writing("new"), no_progress) / "new").exists()


def test_an_unusable_cache_is_one_line(empty_cache):
    empty_cache.touch()
    with pytest.raises(StreamrecError, match=r"could not install tool: .*cache"):
        cached("tool", ["1"], writing("tool"), no_progress)


@pytest.mark.parametrize(
    "download",
    [lambda: conda_environment("postgres", "postgresql"), lambda: java.maven_artifacts("org.slf4j:slf4j-api:2.0.17")],
    ids=["conda", "maven"],
)
def test_downloads_use_the_proxy_and_fail_in_one_line(download, refusing_proxy, monkeypatch, request):
    toolchain = java._toolchain()
    monkeypatch.setattr(java, "_toolchain", lambda *_: toolchain)
    request.getfixturevalue("empty_cache")
    url, credentials = refusing_proxy
    for name, value in {"https_proxy": url, "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)

    with pytest.raises(StreamrecError, match=r"^could not (install|download) [^\n]+$") as failure:
        download()

    assert f"Basic {base64.b64encode(b'user:se<cret').decode()}" in credentials
    assert "proxy auth" in str(failure.value).lower()
    assert "cret" not in str(failure.value)


def test_an_artifact_can_come_without_what_it_depends_on():
    folder = java.maven_artifacts("org.slf4j:slf4j-simple:2.0.17", transitive=False)
    assert [jar.name for jar in folder.glob("*.jar")] == ["slf4j-simple-2.0.17.jar"]
