"""Files from Hugging Face. The network is used only for one that is not in its cache yet."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError

log = logging.getLogger(__name__)


def cached_file(repository: str, names: Sequence[str], revision: str = "") -> Path | None:
    """The first of the named files that was downloaded at a commit, or else from the main branch."""
    from huggingface_hub import try_to_load_from_cache

    found = (try_to_load_from_cache(repository, name, revision=revision or None) for name in names)
    return next((Path(path) for path in found if isinstance(path, str)), None)


def hub_file(repository: str, names: Sequence[str], revision: str = "", *, backbone: str) -> Path:
    """The first of the named files that a repository has."""
    if found := cached_file(repository, names, revision):
        return found
    from huggingface_hub import errors, hf_hub_download

    log.info("Downloading %s from Hugging Face.", repository)
    headers = {"user-agent": "featcache"}  # The default one reports what is installed.
    cause = f"it has no {' or '.join(names)}"
    for name in names:
        try:
            return Path(hf_hub_download(repository, name, revision=revision or None, headers=headers))
        except errors.RemoteEntryNotFoundError:
            continue
        except errors.GatedRepoError:
            cause = f"it is gated. Accept its terms at https://huggingface.co/{repository}, and run `hf auth login`"
        except errors.RepositoryNotFoundError:
            cause = "it does not exist, or is private"
        except errors.RevisionNotFoundError:
            cause = f"it no longer has the revision {revision}"
        except Exception as error:  # The hub's errors share no base class with its HTTP client's.
            reason = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
            cause = f"{reason}.\nRun `featcache download {backbone}` when online"
        break
    raise InputError(f"Could not download {repository}: {cause}. You can also give a file with --weights.")


def revision_of(file: Path) -> str:
    """The commit from which a file in the hub's cache came."""
    return next((folder.name for folder in file.parents if folder.parent.name == "snapshots"), "")
