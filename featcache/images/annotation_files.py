"""Reading labels from JSON and XML: JSON Lines, and what Label Studio, CVAT and FiftyOne export."""

import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote
from xml.etree import ElementTree

from ..csv_files import Row, refuse_other_kinds, text_file
from ..errors import InputError
from .label_tables import HASH_COLUMN, Columns, Entry, table_entries

ANNOTATION_SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml", ".zip")
CVAT_FILE = "annotations.xml"
EXPORTED_FILES = (CVAT_FILE, "samples.json", "labels.json")
"""What holds the labels in the folders that CVAT and FiftyOne export."""
LABEL_STUDIO_FILES = "/data/local-files/?d="
"""How Label Studio's address for a file under its document root begins."""

_LABEL_STUDIO_UPLOAD = re.compile(r"/data/upload/\d+/[0-9a-f]{8}-")

Json = dict[str, Any]


def annotation_entries(file: Path, columns: Columns) -> list[Entry]:
    """The images that a file with one of `ANNOTATION_SUFFIXES` names."""
    if file.suffix.lower() in (".xml", ".zip"):
        return _read_cvat(file)
    document = read_json(file)
    try:
        return list(_json_entries(file, document, columns))
    except (AttributeError, LookupError, TypeError) as error:
        raise InputError(
            f"{file} is JSON of an unknown form. Give records with a 'path' and a 'label', Label Studio's JSON "
            "export, or the labels.json or samples.json of a FiftyOne dataset."
        ) from error


def read_json(file: Path) -> Any:
    """A JSON document, or the list of the records of JSON Lines."""
    with text_file(file) as text:
        by_line = file.suffix.lower() != ".json"
        values = []
        for before, part in enumerate(text if by_line else [text.read()]):
            try:
                values += [json.loads(part)] if part.strip() or not by_line else []
            except json.JSONDecodeError as error:
                line = before + 1 if by_line else error.lineno
                raise InputError(f"{file}, line {line}: not valid JSON ({error.msg}). Correct it there.") from error
    return values if by_line else values[0]


def local_path(address: str) -> str:
    """The file behind one of Label Studio's addresses. Any other path stays as it is."""
    if LABEL_STUDIO_FILES in address:
        return unquote(address.partition(LABEL_STUDIO_FILES)[2], errors="surrogateescape")
    upload = _LABEL_STUDIO_UPLOAD.match(address)
    return unquote(address[upload.end() :]) if upload else address


def several_labels(file: Path, path: str, labels: object) -> InputError:
    return InputError(
        f"{file} gives {path} several labels ({labels}), and an image takes one label. Keep one for each image."
    )


def _json_entries(file: Path, document: Any, columns: Columns) -> Iterable[Entry]:
    if isinstance(document, list):
        records = [_label_studio_record(each) if isinstance(each.get("data"), dict) else each for each in document]
    elif "samples" in document:
        records = [_fiftyone_sample(sample) for sample in document["samples"]]
    else:
        records = list(_fiftyone_records(document))
    header = list(dict.fromkeys(name for record in records for name in record))
    rows = (Row(line, [_text(record.get(name)) for name in header]) for line, record in enumerate(records, 1))
    return table_entries(file, header, rows, columns) if records else []


def _text(value: Any) -> str:
    """A JSON value as a table's cell. Several labels stay a JSON list, which is refused where it is used."""
    if isinstance(value, list) and len(value) < 2:
        return _text(value[0] if value else None)
    if value is None or isinstance(value, str):
        return (value or "").strip()
    return json.dumps(value, ensure_ascii=False)


def _label_studio_record(task: Json) -> Json:
    """A task's data, with what its annotators chose. Predictions are the model's, and are no labels."""
    done = [annotation for annotation in task.get("annotations") or [] if not annotation.get("was_cancelled")]
    results = [result for annotation in done for result in annotation["result"] if result.get("type") == "choices"]
    choices = {choice for result in results for choice in result["value"]["choices"]}
    address = {"path": task["data"]["image"]} if "image" in task["data"] else {}
    return address | task["data"] | {"label": sorted(choices)}


def _fiftyone_sample(sample: Json) -> Json:
    """A sample of a FiftyOneDataset, with its classifications as plain fields."""
    fields = {name: field for name, field in sample.items() if isinstance(field, dict) and "label" in field}
    chosen = fields.get("ground_truth") or fields.get("label") or {}
    record = {"filepath": sample["filepath"], HASH_COLUMN: chosen.get(HASH_COLUMN), "label": chosen.get("label")}
    return record | {name: field["label"] for name, field in fields.items()}


def _fiftyone_records(document: Json) -> Iterator[Json]:
    """A FiftyOneImageClassificationDataset, whose keys are the paths under data/, without their suffix."""
    classes = document.get("classes")
    for path, target in document["labels"].items():
        listed = target if isinstance(target, list) else [target]
        targets = [each if isinstance(each, dict) else {"label": each} for each in listed]
        labels = [each["label"] for each in targets]
        names = [classes[label] if classes and isinstance(label, int) else label for label in labels]
        hashes = [(each.get("attributes") or {}).get(HASH_COLUMN) for each in targets]
        yield {"path": path, "label": names, HASH_COLUMN: hashes}


def _read_cvat(file: Path) -> list[Entry]:
    """'CVAT for images 1.1', in which an image's class is a tag; as the XML file, or the zip that CVAT gives."""
    if file.suffix.lower() == ".xml":
        with file.open("rb") as stream:
            return _cvat_entries(file, stream)
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            if CVAT_FILE in archive.namelist():
                with archive.open(CVAT_FILE) as member:
                    return _cvat_entries(file, member)
    refuse_other_kinds(file)
    return []


def _cvat_entries(file: Path, stream: IO[bytes]) -> list[Entry]:
    try:
        images = ElementTree.parse(stream).findall("image")
    except (ElementTree.ParseError, zipfile.BadZipFile) as error:
        raise InputError(f"{file} is not valid XML ({error}). Export it again.") from error
    if not images:
        raise InputError(f"{file} names no images. Export the task as 'CVAT for images 1.1'.")
    return [
        Entry(image.get("name", ""), _text(sorted({tag.get("label", "") for tag in image.findall("tag")})))
        for image in images
    ]
