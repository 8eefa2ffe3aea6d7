import json
import urllib.error
import urllib.request

import pytest

import heads


class Client:
    """Asks a page's server, as its script does."""

    def __init__(self, url):
        self.url = url

    def request(self, address, body=None, **headers):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + address, data, {"Content-Type": "application/json", **headers})
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return response.status, response.read()

    def __call__(self, address, body=None):
        status, answer = self.request(address, body)
        assert status == 200, answer
        return json.loads(answer)

    def label(self, places, label, new=False, purpose="label"):
        return self(purpose, {"images": places, "label": label, "new": new})

    def undo(self, what="undo"):
        return self(what, {"number": self("state")[what]["number"]})

    def images(self):
        """Every image by its place."""
        count = self("state")["images"]
        return self("images?" + "&".join(f"place={place}" for place in range(count)))

    def places_of(self, name):
        return [image["place"] for image in self.images() if image["path"].startswith(f"{name}/")]


@pytest.fixture(scope="session")
def client_of():
    return Client


@pytest.fixture
def run(blobs, imported, tmp_path):
    """A run whose target also holds lamps, which the source lacks. An image's folder is its true class."""
    features, names = blobs({"bike": 40, "mug": 40, "pen": 40, "lamp": 40}, seed=1, shift=0.4)
    target = imported("target", features, paths=[f"{name}/{row}.jpg" for row, name in enumerate(names)])
    source = imported("source", *blobs({"bike": 20, "mug": 20, "pen": 20}))
    return heads.train(source, target, tmp_path / "run", method="probe", settings={"c": 50})


@pytest.fixture
def page(run):
    with heads.review(run, browser=False) as page:
        yield page


@pytest.fixture
def client(page):
    return Client(page.url)
