import errno
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from click.testing import CliRunner

import featcache
import heads
from featcache import NO_CLASS, InputError
from featcache_cli.heads import main


def learned(client):
    """The state once the model has caught up."""
    for _ in range(1200):
        if not (state := client("state"))["updating"]:
            assert state["error"] is None
            return state
        time.sleep(0.05)
    pytest.fail("the model never caught up")


def counts(state, what="labelled"):
    return {known["name"]: known[what] for known in state["classes"] if known[what]}


def audit(client, count, name=lambda folder: folder):
    images = client.images()
    for _ in range(count):
        place = client("audit")["places"][0]
        state = client.label([place], name(images[place]["path"].partition("/")[0]), purpose="audit")
    return state


def assert_reproduced(finished, tmp_path):
    words = shlex.split(finished["command"])
    done = CliRunner().invoke(main, [*words[1:-1], str(tmp_path / "again")])
    assert done.exit_code == 0, done.output
    assert (tmp_path / "again/predictions.csv").read_bytes() == Path(finished["run"], "predictions.csv").read_bytes()


def test_groups_are_alike_and_naming_one_teaches_a_new_class(client, tmp_path):
    groups = client("groups")
    places = [image["place"] for group in groups for image in group["images"]]
    assert len(places) == len(set(places)) > 3 * len(groups)
    assert all(len({image["path"].partition("/")[0] for image in group["images"]}) == 1 for group in groups)
    client.label(client.places_of("lamp")[:8], "lamp", new=True)
    assert counts(learned(client), "images") == dict.fromkeys(("bike", "mug", "pen", "lamp"), 40)
    gallery = client("gallery/class?name=lamp")["images"]
    assert [image["label"] for image in gallery] == [None] * 32 + ["lamp"] * 8
    assert sorted(confidence := [image["confidence"] for image in gallery]) == confidence

    finished = client("finish", {})
    assert finished["run"] == str(tmp_path / "run-reviewed") == client("finish", {})["run"]
    assert_reproduced(finished, tmp_path)
    client.label(client.places_of("pen")[:1], "pen")
    assert client("finish", {})["run"] == str(tmp_path / "run-reviewed-2")
    with heads.review(finished["run"], browser=False) as again:
        assert again.labelled == 8


def test_groups_of_a_large_target_are_full_too(blobs, imported, client_of, tmp_path):
    names = ("bike", "mug", "pen", "lamp", "fork", "cup")
    source = imported("source", *blobs(dict.fromkeys(names, 10), width=64))
    target = imported("target", *blobs(dict.fromkeys(names, 800), seed=1, width=64))
    with heads.review(heads.train(source, target, tmp_path / "run", method="probe"), browser=False) as page:
        assert [len(group["images"]) for group in client_of(page.url)("groups")] == [12] * 5


def test_classes_are_renamed_and_merged_in_the_source_too(client, tmp_path):
    client.label(client.places_of("lamp")[:8], "lamb", new=True)
    client.label(client.places_of("pen")[:2], "pen")
    for old, new in (("lamb", "=lamp"), ("mug", "Cup"), ("pen", "cup")):
        client("rename", {"class": old, "label": new})
    state = learned(client)
    assert counts(state) == {"Cup": 2, "=lamp": 8} and counts(state, "images") == {"bike": 40, "Cup": 80, "=lamp": 40}
    assert client.request("label", {"images": [0], "label": "pen", "new": False})[0] == 400
    assert_reproduced(finished := client("finish", {}), tmp_path)
    assert heads.open_run(finished["run"]).classes == ["=lamp", "bike", "Cup"]


def test_a_runs_own_protocol_and_earlier_labels_carry_over(run, client_of, blobs, imported, tmp_path):
    (labels := run.path / "to_label.csv").write_text(
        labels.read_text("utf-8-sig").replace(".jpg,,bike", ".jpg,bike,bike")
    )
    features, names = blobs({"bike": 20, "mug": 20, "pen": 20}, seed=2, shift=0.4)
    later = imported("later", features, names, [f"{name}/{row}.jpg" for row, name in enumerate(names)])
    protocol = {"rename": {"mug": "cup"}, "known": 2, "shots": 5, "split_seed": 1, "seed": 2, "target_labels": labels}
    first = heads.train(tmp_path / "source", later, tmp_path / "first", method="osvm", **protocol)
    with heads.review(first, browser=False) as page:
        client = client_of(page.url)
        client("rename", {"class": "cup", "label": "tea, cup"})
        assert_reproduced(client("finish", {}), tmp_path)
    assert page.finished.classes == ["bike", "tea, cup"] and page.finished.metrics == first.metrics
    before, after = (sorted(each.record["earlier_labels"], key=str) for each in (first, page.finished))
    assert before == after and before and all(entry["teaches"] for entry in after)


def test_none_of_the_classes_is_rejected_in_the_finished_run(client, page, tmp_path):
    client.label(lamps := client.places_of("lamp")[:8], NO_CLASS)
    assert counts(learned(client)) == {NO_CLASS: 8}
    assert_reproduced(client("finish", {}), tmp_path)
    assert (page.finished.review.labels[lamps] == heads.REJECTED).all()


def test_a_label_that_looks_wrong_is_shown_until_it_is_given_again(run, client_of, tmp_path):
    heads.train(tmp_path / "source", tmp_path / "target", run.path, overwrite=True)
    with heads.review(run.path, browser=False) as page:
        client = client_of(page.url)
        for name in ("bike", "mug", "pen"):
            client.label(client.places_of(name)[:10], name)
        client.label(slip := client.places_of("bike")[-1:], "pen")
        state = learned(client)
        assert state["doubted"] == 1 and client("gallery/doubted")["places"] == slip
        assert 0 <= state["estimate"][0] < state["estimate"][1] <= 100
        assert client.label(slip, "pen")["doubted"] == 0


def test_everything_can_be_undone_and_redone(client):
    def shown():
        return learned(client)["classes"], client("groups"), client("audit")

    screens = [shown()]
    for address, body in (
        ("label", {"images": [0, 1, 2], "label": "lamp", "new": True}),
        ("label", {"images": [2, screens[0][1][0]["images"][0]["place"]], "label": "?", "new": False}),
        ("add", {"label": "fork"}),
        ("audit", {"images": screens[0][2]["places"][:1], "label": "fork", "new": False}),
        ("rename", {"class": "lamp", "label": "mug"}),
    ):
        client(address, body)
        screens.append(shown())
        assert screens[-1] != screens[-2]
    assert client.request("undo", {"number": 1})[0] == 400
    for screen in screens[-2::-1]:
        client.undo()
        assert shown() == screen
    for _ in screens[1:]:
        client.undo("redo")
    assert shown() == screens[-1]


@pytest.mark.parametrize("name", ["", " ", "(None)", "NA", "4 0", "a (new)", "a\0", "x" * 101, "MUG"])
def test_a_name_that_a_file_would_misread_is_refused(client, name):
    assert client.request("add", {"label": name})[0] == 400 and client("state")["undo"] is None


def test_an_audit_after_labelling_does_not_measure_the_earlier_run_on_a_few_images(client, page, run):
    for name in ("bike", "mug", "pen"):
        client.label(client.places_of(name)[:25], name)
    learned(client)
    audit(client, 20, lambda name: name.replace("lamp", NO_CLASS))
    assert page.finish().audit.images == 20
    assert heads.open_run(run.path).trust == run.trust and run.trust["basis"] == "estimate"


def test_an_audit_hides_the_answer_never_trains_and_measures_the_finished_run(client, page, run):
    assert set(client("audit")) == {"places", "seen", "population", "sample", "again"}
    state = audit(client, 40, lambda name: name.replace("lamp", NO_CLASS))
    assert state["labelled"] == 0 and not state["updating"] and 50 < state["audit"]["accuracy"] < 95
    assert page.finish().path == run.path and page.finished.audit.accuracy == state["audit"]["accuracy"]

    # The lamps were of no class. Now that they have one, they are asked again; those that train it are not.
    taught = client.places_of("lamp")[:20]
    client.label(taught, "lamp", new=True)
    assert learned(client)["audit"] is None
    while (waiting := client("audit"))["again"]:
        assert waiting["places"][0] not in taught
        state = audit(client, 1)
    finished = page.finish()
    assert finished.audit.accuracy == 100 and finished.audit.images == state["audit"]["images"] < 40
    assert finished.record["trust"]["basis"] == "audit" and len(finished.record["target_labels"]) == 20


def test_kill_9_loses_no_label_that_any_tab_saw_saved(run, client_of):
    command = [sys.executable, "-c", "from featcache_cli.heads import main; main()", "review", run.path, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(4) as tabs:
        try:
            client = client_of(server.stdout.readline().strip())
            with pytest.raises(InputError, match="being reviewed already"):
                heads.review(run, browser=False)
            list(tabs.map(lambda place: client.label([place], "mug"), range(30)))
        finally:
            server.kill()
    with (run.path / "review.jsonl").open("a") as journal:
        journal.write('\n{"do": "label", "lab')
    for labelled in (30, 31):
        with heads.review(run, browser=False) as page:
            assert page.labelled == labelled
            client_of(page.url).label([40], "pen")


def test_a_label_that_cannot_be_written_is_not_shown_as_saved(client, run, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    client.label([0], "mug")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        status, answer = client.request("label", {"images": [1], "label": "pen", "new": False})
    assert status == 507 and b"No space" in answer and counts(client("state")) == {"mug": 1}
    assert b"pen" not in (run.path / "review.jsonl").read_bytes()


def test_labels_outlive_training_the_run_again(run, client_of, tmp_path):
    with heads.review(run, browser=False) as page:
        client_of(page.url).label([0, 1], "mug")
    heads.train(tmp_path / "source", tmp_path / "target", run.path, method="spl", overwrite=True)
    with heads.review(run.path, browser=False) as page:
        assert page.labelled == 2


def test_only_the_page_itself_is_answered(client, client_of):
    port = urlsplit(client.url).port
    listening = [each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"]
    assert {address.ip for address in listening if address.port == port} == {"127.0.0.1"}
    for start in ("", "wrong/", "%C3%A9/"):
        assert client_of(f"http://127.0.0.1:{port}/{start}").request("state")[0] == 403
    action = {"images": [0], "label": "mug", "new": False}
    for headers in ({"Host": "localhost.example"}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}):
        assert client.request("label", action, **headers)[0] == 403
    for images in ([-1], [160], ["0"], [], 0):
        assert client.request("label", action | {"images": images})[0] == 400
    assert client("state")["labelled"] == 0
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert json.loads(client.request("label", action, **tunnel)[1])["labelled"] == 1


def test_only_the_runs_own_unchanged_images_are_served(painted, client_of, tmp_path):
    moved = shutil.copytree(painted / "target", tmp_path / "moved")
    with heads.review(shutil.copytree(painted / "run", tmp_path / "run"), browser=False, root=moved) as page:
        client = client_of(page.url)
        near = client("nearest/0")[0]
        assert (
            client.request("target/0/large")[1][:2] == client.request(f"source/{near['number']}")[1][:2] == b"\xff\xd8"
        )
        first, second = (moved / image["path"] for image in client.images()[:2])
        shutil.copy(second, first)
        for address in ("target/0/small", "target/30/small", "source/99", "page/../app.py", "page/..%2Fapp.py"):
            assert client.request(address)[0] == 404


def test_what_stands_in_the_way_is_named(run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match=r"--port \d+ cannot"):
        heads.review(run, browser=False, port=taken.getsockname()[1])
    with pytest.raises(InputError, match="trained with probe"):
        heads.review(run, browser=False, method="spl")
    featcache.import_features(tmp_path / "source.npz", tmp_path / "target", overwrite=True)
    with pytest.raises(InputError, match="holds other images"):
        heads.review(run, browser=False)
