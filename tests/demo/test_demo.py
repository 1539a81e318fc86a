import io
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import polars as pl
import psutil
import pytest
from rich.console import Console

from streamrec.cli.terminal import printable
from streamrec.demo import recording
from streamrec.demo.display_state import DisplayState, FollowedEvent, FollowedList
from streamrec.demo.installation import demo_tables
from streamrec.demo.view import View
from streamrec.progress import no_progress
from streamrec.settings import Settings
from tests import logs

HOSTILE = "[/bold][red]x\x1b[2J"


@contextmanager
def running_demo(*arguments, **variables):
    command = [sys.executable, "-m", "streamrec", "demo", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | variables, start_new_session=True, **pipes) as demo:
        try:
            yield demo
        finally:
            demo.kill()


def read_until(demo, text):
    """The transcript up to the first line with `text`, and the processes that the demo then has."""
    transcript = ""
    while text not in transcript:
        line = demo.stdout.readline()
        assert line, demo.stderr.read()
        transcript += line
    return transcript, psutil.Process(demo.pid).children(recursive=True)


def command_of(process):
    """Empty once it has ended."""
    with suppress(psutil.NoSuchProcess):
        return process.cmdline() if process.is_running() else []
    return []


def survivors(processes):
    return list(filter(None, map(command_of, processes)))


def write(folder, events, name="log.csv"):
    pl.DataFrame(events).write_csv(folder / name)
    return folder / name


def recorded(path, seconds=30):
    return recording.recorded(path, None, None, Settings(), seconds, no_progress)


def test_the_list_follows_the_listener_and_a_new_model_swaps_in():
    with running_demo("--seconds", 4) as demo:
        transcript, family = read_until(demo, "Retraining")
        transcript += demo.stdout.read()
        assert (demo.wait(), demo.stderr.read()) == (0, "")
    assert "SIMULATED" in transcript
    lists = re.findall(r"model (\d)\)\n +-> (.*)", transcript)
    assert lists[0][0] == "1" and "(folk)" in lists[0][1] and "techno" not in lists[0][1]
    assert lists[-1][0] == "2" and "techno" in lists[-1][1]
    assert "every list was current, for 1,001 users" in transcript
    assert re.search(
        r"holdout +\d+ listeners played .*\n +verdict +control wins, with .* more clicks .*\n$", transcript
    )
    assert family and not survivors(family)


def test_a_small_log_plays_on_servers_of_its_own(tmp_path):
    events = pl.DataFrame(logs.clicks(60, users=6, items=30)).select(customer="user_id", sku="item_id")
    titles = [{"item_id": f"i{n}", "title": HOSTILE} for n in range(30)]
    (tmp_path / "shop.toml").write_text('[sources.shop]\nuser_id = "customer"\nitem_id = "sku"\ntopic = "theirs"')
    arguments = ["--events", write(tmp_path, events), "--items", write(tmp_path, titles, "items.csv"), "--seconds", 1]
    with socket.create_server(("127.0.0.1", 0)) as theirs:
        address = f"127.0.0.1:{theirs.getsockname()[1]}"
        variables = {
            "STREAMREC_CONFIG": str(tmp_path / "shop.toml"),
            "STREAMREC_DATABASE_URL": f"postgresql://{address}/theirs",
            "STREAMREC_KAFKA_BROKERS": address,
            "STREAMREC_MODEL__CLUSTER_ADDRESS": f"tcp://{address}",
        }
        with running_demo(*arguments, "--source", "shop", **variables) as demo:
            transcript, errors = demo.communicate()
        assert (demo.returncode, errors) == (0, "")
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.accept()
    assert "48 imported, 12 streamed" in transcript and "version 1 then version 2" in transcript
    assert printable(HOSTILE) in transcript and "\x1b" not in transcript


@pytest.mark.parametrize(("end", "code", "words"), [("ctrl-c", 130, "interrupted"), ("crash", 1, "worker stopped")])
def test_an_early_end_is_one_line_and_leaves_no_process(tmp_path, end, code, words):
    with running_demo("--events", write(tmp_path, logs.clicks(30)), "--seconds", 120) as demo:
        _, family = read_until(demo, "trains the first model")
        while not (workers := [p for p in family if command_of(p)[1:] == ["-P", "-m", "streamrec", "worker"]]):
            time.sleep(0.1)
            assert demo.poll() is None
            family = psutil.Process(demo.pid).children(recursive=True)
        if end == "ctrl-c":
            os.killpg(demo.pid, signal.SIGINT)
        else:
            workers[0].kill()
        [line] = demo.communicate()[1].splitlines()
    assert demo.returncode == code and words in line
    assert not survivors(family)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("colour,shape\nred,round\n", "user_id"),
        ("user_id,item_id\nana,kettle\n", "at least two events"),
        ("user_id,item_id,type\nana,kettle,glance\nben,mug,glance\n", "type without a weight"),
    ],
)
def test_a_bad_file_is_one_line_before_any_server_starts(tmp_path, content, words):
    (tmp_path / "bad.csv").write_text(content)
    with running_demo("--events", tmp_path / "bad.csv") as demo:
        transcript, errors = demo.communicate()
    [line] = errors.splitlines()
    assert demo.returncode == 1 and words in line and "Starting" not in transcript


def test_the_newest_part_of_an_unsorted_log_is_split_by_time(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "MOST_EVENTS", 500)
    events = logs.clicks(900)
    scenario = recorded(write(tmp_path, random.Random(0).sample(events * 2, 1800)))
    stream = list(scenario.stream)
    assert scenario.history["item_id"].to_list() == [event["item_id"] for event in events[400:800]]
    assert sorted(timed.message.item_id for timed in stream) == sorted(event["item_id"] for event in events[800:])
    assert [timed.at for timed in stream] == sorted(timed.at for timed in stream) and stream[-1].at < 1


def test_an_untimed_log_keeps_its_order_and_a_watchable_user_is_followed(tmp_path):
    users = ["regular", "crawler", "quiet"] * 200 + ["crawler"] * 125 + ["regular", "newcomer"] * 12 + ["quiet"]
    scenario = recorded(write(tmp_path, [logs.click(user, f"i{n}") for n, user in enumerate(users)]))
    assert scenario.user == "regular"
    assert scenario.history["item_id"].to_list() == [f"i{n}" for n in range(600)]
    assert scenario.history["timestamp"].is_sorted() and scenario.history["timestamp"].is_unique().all()


def test_a_logs_devices_play_as_their_accounts(tmp_path):
    events = [logs.click(user, f"i{n}") for n, user in enumerate(["phone", "ana", "ben"] * 10)]
    scenario = recorded(write(tmp_path, [logs.alias("ana", "phone"), *events]))
    assert set(scenario.history["user_id"]) == {timed.message.user_id for timed in scenario.stream} == {"ana", "ben"}


def test_only_settings_that_shape_lists_are_taken_over():
    theirs = {"kafka": {"properties": {"sasl.password": "x"}}, "http": {"probe_port": 9000}, "namespace": "live"}
    user_settings = Settings.model_validate(
        theirs | {"ranking": {"list_length": 5}, "events": {"weights": {"save": 2}}}
    )
    own = Settings.model_validate(demo_tables(user_settings))
    assert (own.ranking.list_length, own.events) == (5, user_settings.events)
    assert (own.kafka.properties, own.http.probe_port, own.namespace) == ({}, None, "streamrec")


@pytest.mark.parametrize(("width", "height"), [(80, 24), (50, 18), (200, 60)])
def test_the_view_fits_the_terminal_and_titles_stay_text(width, height):
    items = [f"i{n}" for n in range(30)]
    display = DisplayState(label=HOSTILE * 20, user=HOSTILE, titles={"i0": HOSTILE, "i1": "長い" * 200}, streaming=True)
    display.events = [FollowedEvent("listen", item, 3) for item in reversed(items)]
    display.lists = [FollowedList(items[:0:-1], 1, 4, "personal"), FollowedList(items, 2, 5, "personal")]
    console = Console(file=io.StringIO(), width=width, height=height, color_system=None)
    console.print(View(display, printable))
    frame = console.file.getvalue()
    assert len(frame.splitlines()) < height
    assert "\x1b" not in frame and re.search(r" 1 \[/bold\].* new", frame)
