"""The files that Label Studio, CVAT and FiftyOne import."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from featcache import CVAT_FILE, HASH_COLUMN, LABEL_STUDIO_FILES, NO_CLASS

from .labelled_images import LabelledImage, LabelledImages


@dataclass(frozen=True)
class ToolFormat:
    """The usual name of a tool's file, its content, and what a person needs to do with it, given its path."""

    file_name: str
    content: Callable[[LabelledImages], str]
    setup: Callable[[LabelledImages, Path], str]


def _details(image: LabelledImage) -> dict[str, Any]:
    """What a person can filter by in the tool. The path and hash come back in its export."""
    return {"path": image.path, HASH_COLUMN: image.content_hash, "best_guess": image.best_guess, "group": image.group}


def _json(document: Any) -> str:
    return json.dumps(document, indent=1)


def _xml(root: Element) -> str:
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode")


def _label_studio_tasks(labelled: LabelledImages) -> str:
    # Label Studio serves a folder that lies below its document root, and never that root itself.
    folder = f"{labelled.root.name}/" if labelled.root else ""
    tasks = []
    for image in labelled.images:
        result = [{"from_name": "label", "to_name": "image", "type": "choices", "value": {"choices": [image.label]}}]
        task: dict[str, Any] = {"data": {"image": LABEL_STUDIO_FILES + quote(folder + image.path), **_details(image)}}
        if image.by_hand:
            task["annotations"] = [{"result": result}]
        else:
            task["predictions"] = [{"model_version": "featcache", "score": image.confidence, "result": result}]
        tasks.append(task)
    return _json(tasks)


def _label_studio_setup(labelled: LabelledImages, file: Path) -> str:
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image")
    choices = SubElement(view, "Choices", name="label", toName="image", choice="single")
    for name in (*labelled.classes, NO_CLASS):
        SubElement(choices, "Choice", value=name)
    serving = (
        "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
        f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={labelled.root.parent}.\n"
        f"Add {labelled.root} to a project as a source of local files, without syncing it.\n"
        if labelled.root
        else ""
    )
    return f"{serving}Give the project this labelling interface, and import {file}:\n{_xml(view)}"


def _cvat_annotations(labelled: LabelledImages) -> str:
    """'CVAT for images 1.1', with a tag for each image."""
    document = Element("annotations")
    SubElement(document, "version").text = "1.1"
    task = SubElement(SubElement(document, "meta"), "task")
    SubElement(task, "size").text = str(len(labelled.images))
    SubElement(task, "mode").text = "annotation"
    labels = SubElement(task, "labels")
    for name in (*labelled.classes, NO_CLASS):
        label = SubElement(labels, "label")
        SubElement(label, "name").text = name
        SubElement(label, "type").text = "tag"
        SubElement(label, "attributes")
    for number, image in enumerate(labelled.images):
        width, height = _size(labelled.root and labelled.root / image.path)
        frame = SubElement(document, "image", id=str(number), name=image.path, width=str(width), height=str(height))
        SubElement(frame, "tag", label=image.label, source="manual" if image.by_hand else "auto")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{_xml(document)}\n'


def _size(file: Path | None) -> tuple[int, int]:
    """The format asks for it, though a tag has no use for it."""
    from PIL import Image

    if file:
        with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(file) as image:
            return image.size
    return 0, 0


def _cvat_setup(labelled: LabelledImages, file: Path) -> str:
    labels = [{"name": name, "type": "tag", "attributes": []} for name in (*labelled.classes, NO_CLASS)]
    return (
        f"Make a CVAT task of the images in {labelled.root or 'the target'}, with these raw labels, and upload {file} "
        f"as annotations in the format CVAT 1.1:\n{json.dumps(labels, ensure_ascii=False)}"
    )


def _fiftyone_labels(labelled: LabelledImages) -> str:
    """A FiftyOneImageClassificationDataset. Absolute paths as its keys leave the images where they are."""
    classes = [*labelled.classes, NO_CLASS]
    numbers = {name: number for number, name in enumerate(classes)}
    labels = {
        str(labelled.root / image.path if labelled.root else Path(image.path).with_suffix("")): {
            "label": numbers[image.label],
            "confidence": image.confidence,
            "attributes": _details(image),
        }
        for image in labelled.images
    }
    return _json({"classes": classes, "labels": labels})


def _fiftyone_setup(labelled: LabelledImages, file: Path) -> str:
    return (
        "Load it in Python:\nimport fiftyone as fo\ndataset = fo.Dataset.from_dir(\n"
        f"    labels_path={str(file.resolve())!r},\n    data_path={str(labelled.root or 'IMAGES')!r},\n"
        "    dataset_type=fo.types.FiftyOneImageClassificationDataset,\n)"
    )


TOOL_FORMATS = {
    "label-studio": ToolFormat("tasks.json", _label_studio_tasks, _label_studio_setup),
    "cvat": ToolFormat(CVAT_FILE, _cvat_annotations, _cvat_setup),
    "fiftyone": ToolFormat("labels.json", _fiftyone_labels, _fiftyone_setup),
}
