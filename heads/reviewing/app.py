"""The page's web application: who may ask, and what each address answers."""

import hmac
import re
from typing import Any

import flask
from flask import Response, abort, request

from featcache import InputError

from .pictures import Pictures
from .session import Session
from .views import Json, View
from .words import Words

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # Any port, since a tunnel may change it.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def make_app(session: Session, words: Words, token: str) -> flask.Flask:
    """Every address begins with the token. A cookie would also go to every other server on this machine."""
    app = flask.Flask(__name__, static_folder="page", static_url_path=f"/{token}/page")
    app.config["MAX_CONTENT_LENGTH"] = 1 << 20
    app.register_blueprint(_reading(session, words), url_prefix=f"/{token}")
    app.register_blueprint(_acting(session), url_prefix=f"/{token}")

    @app.before_request
    def admit() -> tuple[str, int] | None:
        host = request.headers.get("Host", "")
        is_local = _LOOPBACK.fullmatch(host) and request.headers.get("Origin", f"http://{host}") == f"http://{host}"
        if is_local and hmac.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            return None
        return "Open the whole address that <code>heads review</code> printed.", 403

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(InputError)
    def refuse(error: InputError) -> tuple[Json, int]:
        return {"error": str(error)}, 400

    @app.errorhandler(OSError)
    def fail(error: OSError) -> tuple[Json, int]:
        return {"error": f"{error.filename or session.run.path}: {error.strerror or error}."}, 507

    return app


def _reading(session: Session, words: Words) -> flask.Blueprint:
    routes, pictures = flask.Blueprint("reading", __name__), Pictures(session.trainer)

    def places(name: str) -> list[int]:
        return [place for place in request.args.getlist(name, int) if 0 <= place < len(session.target)]

    @routes.get("/")
    def page() -> Response:
        return flask.current_app.send_static_file("index.html")

    @routes.get("/state")
    def state() -> Json | tuple[str, int]:
        return ("", 204) if request.args.get("version", type=int) == session.version else View(session).state()

    @routes.get("/groups")
    def groups() -> list[Json]:
        return View(session).groups(places("first"))

    @routes.get("/gallery/<kind>")
    def gallery(kind: str) -> Json:
        return View(session).gallery(kind, request.args.get("name", ""))

    @routes.get("/images")
    def images() -> list[Json]:
        return list(map(View(session).image, places("place")))

    @routes.get("/words")
    def suggested_words() -> Response:
        return flask.jsonify(words.of(places("place"), session.labels))

    @routes.get("/audit")
    def audit() -> Json:
        return View(session).to_audit()

    @routes.get("/nearest/<int:place>")
    def nearest(place: int) -> list[Json]:
        return [near | {"label": session.labels.current(near["label"])} for near in pictures.nearest(place)]

    @routes.get("/target/<int:place>/<any(small, large):size>")
    def target(place: int, size: str) -> Response:
        return _jpeg(pictures.of_target(place, size))

    @routes.get("/source/<int:number>")
    def source(number: int) -> Response:
        return _jpeg(pictures.of_source(number))

    return routes


def _jpeg(picture: bytes | None) -> Response:
    return Response(picture or abort(404), mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})


def _field(name: str, kind: type) -> Any:
    body = request.get_json()
    if not isinstance(body, dict) or not isinstance(body.get(name), kind):
        raise InputError(f"The request lacks '{name}'. Reload the page.")
    return body[name]


def _acting(session: Session) -> flask.Blueprint:
    """Each answers once its action is on the disk."""
    routes = flask.Blueprint("acting", __name__)

    @routes.post("/<any(label, audit):purpose>")
    def label(purpose: str) -> Json:
        session.label(_field("images", list), _field("label", str), new=_field("new", bool), audit=purpose == "audit")
        return View(session).state()

    @routes.post("/add")
    def add() -> Json:
        session.add(_field("label", str))
        return View(session).state()

    @routes.post("/rename")
    def rename() -> Json:
        session.rename(_field("class", str), _field("label", str))
        return View(session).state()

    @routes.post("/<any(undo, redo):what>")
    def take_back(what: str) -> Json:
        session.take_back(what, _field("number", int))
        return View(session).state()

    @routes.post("/finish")
    def finish() -> Json:
        run, command = session.finish()
        return {"run": str(run.path), "command": command, "warnings": run.trust["warnings"] if run.trust else []}

    return routes
