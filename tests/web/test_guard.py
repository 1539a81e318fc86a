import pytest

from streamrec.errors import StreamrecError
from streamrec.settings.services import HttpSettings
from streamrec.web.guard import tokens_of
from tests.system import System
from tests.web.serving import TOKEN, operator_state, served

CHANGES = [("POST", "/retrains"), ("POST", "/rollback"), ("POST", "/unpin"), ("DELETE", "/users/ana")]
FOREIGN = [
    {"Sec-Fetch-Site": "cross-site"},
    {"Sec-Fetch-Site": "same-site"},  # another port of this machine
    {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},  # a form
    {"Origin": "http://elsewhere.test"},
    {"Origin": "http://127.0.0.1"},
    {"Origin": "null"},
]


@pytest.fixture(scope="module", params=[None, TOKEN], ids=["open", "locked"])
def api(request, servers, tmp_path_factory):
    with System(servers.environment, tmp_path_factory.mktemp("guard")) as system, served(system, request.param) as api:
        api.auth = request.param and ("operator", request.param)
        yield api


@pytest.fixture
def locked(system):
    with served(system, f"{TOKEN}\n") as api:
        yield api


def test_only_the_health_checks_go_without_the_token(locked):
    bearer, before = {"Authorization": f"Bearer {TOKEN}"}, operator_state(locked.system)
    paths = locked.get("/openapi.json", headers=bearer).json()["paths"]
    requests = [(verb, path.replace("{id}", "1")) for path, item in paths.items() for verb in item]
    requests += [("get", path) for path in ("/", "/static/main.js", "/openapi.json", "/healthz/", "/%68ealthz")]
    statuses = {request: locked.request(*request).status_code for request in requests}
    assert {path for (_, path), status in statuses.items() if status != 401} == {"/healthz", "/readyz"}
    assert operator_state(locked.system) == before

    wrong = [f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", "Bearer", "Basic !", "Basic é", "Bearer é", f"Other {TOKEN}"]
    for value in wrong:
        assert locked.get("/models", headers={"Authorization": value.encode()}).status_code == 401
    assert locked.get("/models", auth=(TOKEN, "")).status_code == 401
    assert locked.get("/models", auth=("", TOKEN)).is_success
    assert locked.get("/models", headers={"Authorization": f"bearer {TOKEN}", "Host": "recs.test"}).is_success


def test_another_sites_requests_change_nothing(api):
    before = operator_state(api.system)
    for headers in FOREIGN:
        assert [api.request(*change, headers=headers).status_code for change in CHANGES] == [403] * len(CHANGES)
    assert operator_state(api.system) == before


def test_curl_the_dashboard_and_links_to_it_get_through(api):
    for headers in [{}, {"Origin": api.server.url}, {"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.test"}]:
        assert api.post("/unpin", headers=headers).is_success
    assert api.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}).is_success


def test_without_a_token_only_loopback_names_are_answered(api):
    for host in ["localhost", "LOCALHOST:1", "127.0.0.1:80", "[::1]:8080"]:
        assert api.get("/models", headers={"Host": host}).is_success
    for host in ["rebound.test", "localhost.rebound.test", "127.0.0.1.rebound.test", "[", ""]:
        assert api.get("/models", headers={"Host": host}).status_code == (200 if api.auth else 403)
        assert api.get("/readyz", headers={"Host": host}).is_success


def test_every_answer_carries_the_policy(api):
    for response in [api.get("/"), api.get("/nothing"), api.post("/unpin", headers=FOREIGN[0])]:
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        assert response.headers["Cache-Control"] == "no-store"


def test_the_app_token_opens_lists_items_and_events_and_nothing_else(system):
    system.configure(http={"app_token": "for apps"})
    with served(system, TOKEN) as api:
        paths, before = api.get("/openapi.json", auth=("", TOKEN)).json()["paths"], operator_state(system)
        assert api.get("/trending", auth=("", "for apps")).status_code == 401
        api.headers["Authorization"] = "Bearer for apps"
        routes = [(verb.upper(), path) for path, item in paths.items() for verb in item]
        routes += [("GET", path) for path in ("/", "/static/main.js", "/openapi.json")]
        opened = {f"{v} {path}" for v, path in routes if api.request(v, path.replace("{id}", "1")).status_code != 403}
        assert opened == {
            *["GET /users/{id}/recommendations", "GET /trending", "POST /recommendations", "POST /events"],
            *["GET /items/{id}", "GET /items/{id}/similar", "GET /items/{id}/together"],
            *["GET /healthz", "GET /readyz"],
        }
        for path in ["/users/a/recommendations/history", "/users/a%2Frecommendations", "/users/a/history?/items/"]:
            assert api.get(path).status_code == 403
        assert api.get("/users/a/recommendations?explain=true").status_code == 403
        assert api.post("/recommendations", json={"user_id": "a", "explain": True}).status_code == 403
        assert api.post("/recommendations?explain=true", json={"user_id": "a"}).status_code == 403
        assert api.post("/recommendations", json={"items": ["a"], "explain": True}).is_success
        assert api.get("/trending", headers=FOREIGN[0]).status_code == 403
        assert operator_state(system) == before


@pytest.mark.parametrize("token", [None, "same"])
def test_an_app_token_that_would_restrict_nothing_is_refused(token):
    with pytest.raises(StreamrecError, match=r"needs a different http\.token"):
        tokens_of(HttpSettings(token=token, app_token="same"))
