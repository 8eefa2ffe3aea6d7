"""`heads labels`: a run's answers, or a file of predictions, as class folders or for an annotation tool."""

import dataclasses
import logging
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import featcache
from featcache import NO_CLASS, InputError, Progress, check_names, counted, silent, some

from ..runs.run import Run
from .class_tree import write_tree
from .labelled_images import LabelledImages, labelled_images
from .predicting import Predicted
from .receipts import read_receipt, write_receipt
from .tool_formats import TOOL_FORMATS, ToolFormat

log = logging.getLogger(__name__)

_NOT_TEXT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")


@dataclass(frozen=True)
class HandedOver:
    """What `hand_over` wrote: where, the number of images by label, how many it left out, and how to load it."""

    path: Path
    labels: dict[str, int]
    left_out: int
    setup: str


def hand_over(
    result: str | Path | Run | Predicted,
    out: str | Path,
    *,
    format: str = "folders",
    root: str | Path | None = None,
    copy: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> HandedOver:
    """Write the labels of a run or of a file of predictions in a form that other tools take.

    Args:
        result: A run, a sweep's folder, or what `predict` wrote.
        out: A folder; or, for a tool, a file with the suffix of its format.
        format: "folders", "label-studio", "cvat" or "fiftyone".
        root: Where the images' paths start, if they have moved or their features were imported.
        copy: Fill class folders with copies, in place of hard links.
        overwrite: Replace other labels that featcache wrote at `out`. A person's changes are never replaced.
    """
    check_names([format], ["folders", *TOOL_FORMATS], "a format")
    if copy and format != "folders":
        raise InputError(f"--copy is for class folders, and {format} reads the images where they are. Leave it out.")
    labelled = labelled_images(result.path if isinstance(result, Run | Predicted) else result, root, progress)
    if not labelled.images:
        raise InputError(f"{result} holds no labelled image. Give the predictions of readable images.")
    out, setup = Path(out).expanduser(), ""
    if format == "folders":
        write_tree(labelled, out, copy, overwrite, progress)
    else:
        tool, labelled = TOOL_FORMATS[format], _named_in_text(labelled)
        out = _write_file(tool, labelled, out, overwrite)
        setup = tool.setup(labelled, out)
    counts = Counter(image.label for image in labelled.images)
    return HandedOver(out, {name: counts[name] for name in (*labelled.classes, NO_CLASS)}, labelled.left_out, setup)


def _named_in_text(labelled: LabelledImages) -> LabelledImages:
    """Without the images whose names the tools' formats cannot hold."""
    unfit = [image.path for image in labelled.images if _NOT_TEXT.search(image.path)]
    if unfit:
        how_many = counted(len(unfit), "image whose name is", "images whose names are")
        log.warning(f"Leaving out {how_many} not UTF-8 text: {some(map(ascii, unfit), 3)}.")
    images = [image for image in labelled.images if not _NOT_TEXT.search(image.path)]
    return dataclasses.replace(labelled, images=images, left_out=labelled.left_out + len(unfit))


def _write_file(tool: ToolFormat, labelled: LabelledImages, out: Path, overwrite: bool) -> Path:
    is_file = out.is_file() or out.suffix.lower() in (".json", ".xml")
    file = out if is_file else out / tool.file_name
    if file.suffix.lower() != (suffix := Path(tool.file_name).suffix):
        raise InputError(f"{out} cannot hold this format. Give --out a folder, or a file that ends in {suffix}.")
    content = tool.content(labelled).encode(errors="backslashreplace")
    wanted = featcache.content_hash(content)

    def hash_if_ours(earlier: Path) -> bytes | None:
        found = featcache.file_hash(earlier)
        return found if found == wanted or read_receipt(earlier) is not None else None

    with featcache.claim(file, featcache.OutputKind("a file of labels", hash_if_ours), overwrite) as output:
        if not output.can_reuse(lambda earlier: None if earlier == wanted else "other labels"):
            featcache.write_bytes(file, content)
        write_receipt(file)
    return file
