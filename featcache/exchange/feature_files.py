"""Reading other programs' features: .npz, .npy, .mat, .pt and CSV. Nothing in them is executed."""

import logging
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..csv_files import refuse_other_kinds
from ..errors import InputError, counted
from ..images.class_names import class_key, class_number, refuse_ids, without_placeholders
from .feature_tables import read_feature_table

log = logging.getLogger(__name__)

FEATURE_KEYS = ("features", "feature", "fts", "feas", "fea", "feats", "feat", "embeddings", "x", "data")
LABEL_KEYS = ("labels", "label", "y", "gnd", "targets", "target")
PATH_KEYS = ("paths", "path", "filenames", "files")


@dataclass(frozen=True)
class FeatureFile:
    """Finite float32 `features` (n, width), with a label ("" for none) and a path for each row."""

    features: np.ndarray
    labels: list[str]
    paths: list[str]
    columns: list[str] | None = None
    """The features' headers, if they came from a table that names them."""


def read_features(
    file: Path, key: str | None = None, label_key: str | None = None, transpose: bool = False
) -> FeatureFile:
    """Read a feature file. `key` and `label_key` name its arrays, and `transpose` says that an image is a column."""
    if not file.is_file():
        raise InputError(f"{file} is not a file. Give a .npz, .npy, .mat, .pt or .csv file of features.")
    if file.suffix.lower() in (".csv", ".tsv", ".txt"):
        table = read_feature_table(file, label_key or ("none" if transpose else None))
        if transpose:
            return _checked(file, table.features.T, None, table.columns)
        return replace(_checked(file, table.features, table.labels, table.paths), columns=table.columns)
    arrays = _load(file)
    labels = _choose(file, arrays, label_key, LABEL_KEYS, "--label-key") if label_key != "none" else None
    paths = next((name for name in arrays if class_key(name) in PATH_KEYS), None)
    rest = {name: array for name, array in arrays.items() if name not in (labels, paths)}
    features = _choose(file, rest, key, FEATURE_KEYS, "--key")
    if features is None:
        matrices = [name for name, array in rest.items() if len(rest) == 1 or np.squeeze(array).ndim == 2]
        if len(matrices) != 1:
            raise InputError(f"{file} holds {_inventory(arrays)}. Name the features with --key.")
        features = matrices[0]
    if labels is None and label_key is None and len(rest) > 1:
        log.warning("%s holds %s: importing no labels. Name them with --label-key.", file, _inventory(arrays))
    matrix = arrays[features].T if transpose else arrays[features]
    if labels is None and not transpose and matrix.ndim == 2:
        matrix = _oriented(file, matrix, arrays)
    return _checked(file, matrix, arrays.get(labels or ""), arrays.get(paths or ""))


def _oriented(file: Path, features: np.ndarray, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """A matrix without labels, with an image a row, as far as the file's other labels and paths tell."""

    def is_one_an_image(name: str, array: np.ndarray) -> bool:
        """Labels repeat, unlike the names of classes or of features."""
        whole = array.dtype.kind in "iu" or (array.dtype.kind == "f" and (array % 1 == 0).all())
        return class_key(name) in PATH_KEYS or (whole and 1 < len(np.unique(array)) <= array.size / 2)

    lengths = {
        array.size for name, array in arrays.items() if array.squeeze().ndim == 1 and is_one_an_image(name, array)
    }
    rows, width = features.shape
    if width in lengths and rows not in lengths:
        log.info(f"{file} lists {width:,} labels or paths, so its {rows:,} by {width:,} features are read transposed.")
        return features.T
    if file.suffix.lower() == ".mat" and rows not in lengths:
        log.warning(
            f"{file}: reading {counted(rows, 'image')} of {counted(width, 'feature')}. "
            "If an image is a column, add --transpose."
        )
    return features


def _inventory(arrays: Mapping[str, np.ndarray]) -> str:
    return ", ".join(f"'{name}' {array.shape}" for name, array in arrays.items()) or "no arrays"


def _choose(
    file: Path, arrays: Mapping[str, np.ndarray], given: str | None, usual: tuple[str, ...], option: str
) -> str | None:
    """The array that the user names, or the one with a usual name such as `fts` or `resnet50_features`."""
    if given is not None:
        if given not in arrays:
            raise InputError(f"{file} has no '{given}', only {_inventory(arrays)}. Correct {option}.")
        return given
    if usual[0] in arrays:
        return usual[0]
    found = [name for name in arrays if class_key(name.rpartition("_")[2]) in usual]
    if len(found) > 1:
        raise InputError(f"{file} holds {_inventory(arrays)}. Choose among {', '.join(found)} with {option}.")
    return found[0] if found else None


def _load(file: Path) -> dict[str, np.ndarray]:
    loaders = {
        ".npz": _load_numpy,
        ".npy": _load_numpy,
        ".mat": _load_mat,
        ".pt": _load_torch,
        ".pth": _load_torch,
    }
    if file.suffix.lower() not in loaders:
        refuse_other_kinds(file)
        raise InputError(f"{file} is not a known kind of feature file. Give .npz, .npy, .mat, .pt or .csv.")
    try:
        return loaders[file.suffix.lower()](file)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        if isinstance(error, pickle.UnpicklingError) or "pickle" in str(error):
            raise InputError(
                f"{file} is damaged or holds pickled objects, which could run code and are not loaded. "
                "Save plain arrays or tensors; text as np.array(names, dtype=str)."
            ) from error
        raise InputError(f"{file} cannot be read as {file.suffix}: {error}. Save or copy it again.") from error


def _load_numpy(file: Path) -> dict[str, np.ndarray]:
    if file.suffix.lower() == ".npy":
        return {"features": np.load(file, mmap_mode="r", allow_pickle=False)}
    with np.load(file, allow_pickle=False) as archive:
        return dict(archive)


def _load_mat(file: Path) -> dict[str, np.ndarray]:
    import h5py

    if h5py.is_hdf5(file):  # Version 7.3, which stores columns first.

        def value(data: Any) -> Any:
            if data.dtype == h5py.ref_dtype:
                return np.array([value(mat[cell])[0] for cell in data[()].ravel()])
            if data.attrs.get("MATLAB_class") == b"char":
                return np.array(["".join(map(chr, row)) for row in data[()].T])
            return data[()].T

        with h5py.File(file, "r") as mat:
            return {name: value(data) for name, data in mat.items() if isinstance(data, h5py.Dataset)}

    import scipy.io
    import scipy.sparse

    loaded = scipy.io.loadmat(file)
    return {
        name: array.toarray() if scipy.sparse.issparse(array) else array
        for name, array in loaded.items()
        if not name.startswith("__")
    }


def _load_torch(file: Path) -> dict[str, np.ndarray]:
    import torch

    def array(value: Any) -> np.ndarray:
        if isinstance(value, list | tuple) and value and isinstance(value[0], torch.Tensor):
            value = torch.stack(list(value))
        if isinstance(value, torch.Tensor):
            return (value.float() if value.is_floating_point() else value).numpy(force=True)
        return np.asarray(value)

    loaded = torch.load(file, map_location="cpu", weights_only=True)
    if isinstance(loaded, list | tuple) and len(loaded) in (2, 3) and array(loaded[0]).ndim > 1:
        loaded = dict(zip(("features", "labels", "paths"), loaded, strict=False))
    named = loaded if isinstance(loaded, Mapping) else {"features": loaded}
    return {str(name): array(value) for name, value in named.items()}


def _checked(file: Path, features: np.ndarray, labels: Any, paths: Any) -> FeatureFile:
    shape = features.shape
    if features.ndim > 2:
        features = features.reshape(len(features), *(side for side in shape[1:] if side != 1))
    if features.dtype.kind not in "biuf" or features.ndim != 2 or not features.size:
        raise InputError(
            f"{file}: the features are {features.dtype} of shape {shape}. Give numbers, a row for each image."
        )
    if labels is not None and np.ndim(labels) == 2 and min(np.shape(labels)) > 1:
        labels = _from_one_hot(file, labels)
    if labels is not None and np.size(labels) == features.shape[1] != len(features):
        log.info("%s has a column for each label, so its features are read transposed.", file)
        features = features.T
    with np.errstate(over="ignore"):
        features = np.asarray(features, "<f4")
    finite = np.concatenate([np.isfinite(features[i : i + 4096]).all(1) for i in range(0, len(features), 4096)])
    if not finite.all():
        raise InputError(
            f"{file}: {counted(np.sum(~finite), 'row holds', 'rows hold')} NaN or infinite features, starting at row "
            f"{np.argmin(finite)} (counting from 0). Remove or recompute each such row."
        )
    for name, column in (("labels", labels), ("paths", paths)):
        if column is not None and np.size(column) != len(features):
            raise InputError(
                f"{file} has {counted(len(features), 'row')} of features and "
                f"{counted(np.size(column), name.removesuffix('s'))}. Give one for each row."
            )
    texts = _texts(labels) if labels is not None else [""] * len(features)
    numeric = isinstance(labels, np.ndarray) and labels.dtype.kind == "f"
    names = {text: _label(file, text, numeric) for text in set(texts)}
    refuse_ids(texts, file, "--label-key")
    digits = len(str(len(features) - 1))
    rows = _texts(paths) if paths is not None else [f"row{row:0{digits}}" for row in range(len(features))]
    if any("\0" in path for path in rows):
        raise InputError(f"{file}: a path holds a NUL character. Save the paths as plain text.")
    return FeatureFile(features, without_placeholders([names[text] for text in texts], file), rows)


def _from_one_hot(file: Path, labels: np.ndarray) -> np.ndarray:
    if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) <= 1).all()):
        raise InputError(f"{file}: the labels have shape {labels.shape}. Give one label for each row.")
    return np.where(labels.any(axis=1), labels.argmax(axis=1), -1)


def _texts(column: Any) -> list[str]:
    def text(value: Any) -> str:
        if isinstance(value, np.ndarray):  # A cell of a MATLAB cell array.
            value = value.item() if value.size == 1 else ""
        return (value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)).strip()

    return [text(value) for value in np.ravel(column).tolist()]


def _label(file: Path, text: str, numeric: bool) -> str:
    number = class_number(text)
    if numeric and text == "nan":
        return ""
    if numeric and number is None:
        raise InputError(f"{file}: the label {text} is not a whole number or a name. Check --label-key.")
    return str(number) if numeric else text
