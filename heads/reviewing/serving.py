"""`heads review`: serving the page on loopback until it is closed."""

import logging
import secrets
import socket
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from werkzeug.serving import WSGIRequestHandler, make_server

from featcache import InputError, head_device

from ..method import Method
from ..runs.run import BEST, Run, open_run
from .app import make_app
from .journal import open_journal
from .session import Session
from .target import Target
from .training import Trainer
from .words import Words

log = logging.getLogger(__name__)

_HOST = "127.0.0.1"


class ReviewPage:
    """A page that is being served at `url`. `close` it, or use it in a `with` block."""

    def __init__(self, url: str, session: Session, resources: ExitStack) -> None:
        self.url, self._session, self._resources = url, session, resources

    @property
    def labelled(self) -> int:
        """How many images have a label to train on."""
        return len(self._session.labels.given)

    @property
    def finished(self) -> Run | None:
        """The run that finishing last gave."""
        return self._session.finished

    def finish(self) -> Run:
        """What the page's last step does."""
        return self._session.finish()[0]

    def close(self) -> None:
        """Stop serving. Every label is on the disk already."""
        self._resources.close()

    def __enter__(self) -> "ReviewPage":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def review(
    run: str | Path | Run,
    *,
    port: int = 0,
    browser: bool = True,
    out: str | Path | None = None,
    root: str | Path | None = None,
    method: str | Method | None = None,
    device: str | None = None,
) -> ReviewPage:
    """Serve a page on which a person labels and audits a run's target, and return at once.

    Args:
        run: A run's folder or a sweep's. Its caches must be in place. The labels are kept in it.
        port: On 127.0.0.1; 0 takes a free one.
        browser: Whether to open the page.
        out: Where finishing writes the new run; by default the run's name with "-reviewed".
        root: Where the target's paths start, if its images have moved or its features were imported.
        method: The run's method, if it is your own.
    """
    run = open_run(run)
    head_device(device)
    if root is not None and not Path(root).is_dir():
        raise InputError(f"--root {root} is not a folder. Give the one where the target's paths start.")
    with ExitStack() as resources:
        journal = resources.enter_context(open_journal(run.path))
        listener = resources.enter_context(_listen(port))
        try:
            trainer = Trainer(run, Target(run, None if root is None else Path(root)), method, device)
        except InputError as error:
            raise InputError(f"{run.path} cannot be reviewed. {error}") from error
        if not (pictures := trainer.target.root) or not pictures.is_dir():
            log.warning("The target's images cannot be found, so only their names are shown. Give --root their folder.")
        session = Session(trainer, journal, _default_out(run) if out is None else Path(out).expanduser().resolve())
        resources.callback(session.keep_audit)
        resources.callback(session.learner.stop)
        url = resources.enter_context(_serve(listener, session, Words(trainer.target, resources)))
        page = ReviewPage(url, session, resources.pop_all())
    if browser:
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()  # A text browser would not return.
    return page


def _default_out(run: Run) -> Path:
    folder = run.path.resolve()
    folder = folder.parent if folder.name == BEST else folder
    return folder.with_name(f"{folder.name}-reviewed")


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"--port {port} cannot be used ({error}). Give another, or leave it out.") from error


class _Unlogged(WSGIRequestHandler):
    def log_request(self, *_: object, **__: object) -> None:
        """Addresses hold the token."""


@contextmanager
def _serve(listener: socket.socket, session: Session, words: Words) -> Iterator[str]:
    token, port = secrets.token_urlsafe(24), listener.getsockname()[1]
    app = make_app(session, words, token)
    server = make_server(_HOST, port, app, threaded=True, request_handler=_Unlogged, fd=listener.fileno())
    thread = threading.Thread(target=server.serve_forever, args=[0.05], daemon=True)
    thread.start()
    try:
        yield f"http://{_HOST}:{port}/{token}/"
    finally:
        server.shutdown()
        thread.join()
