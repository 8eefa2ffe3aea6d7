"""A task's images through the stronger backbone that `--teacher` names."""

from dataclasses import replace

import featcache
from featcache import Cache, InputError, Progress

from .inputs import Caches, Inputs


def teacher_inputs(inputs: Inputs, caches: Caches, device: str | None, progress: Progress) -> Inputs:
    """`inputs`, with the rows of their `caches` extracted by the teacher. Its features are kept under `home()`."""
    recipe = caches.target.recipe
    if recipe and featcache.short_name(recipe.backbone) == inputs.teacher:
        raise InputError(
            f"--teacher {inputs.teacher} is the backbone that it would teach. "
            "Name the smaller one, such as --backbone resnet50."
        )
    for cache in caches.all:
        check_has_images(cache, "--teacher")

    def extracted(cache: Cache) -> Cache:
        return featcache.extract_again(cache, backbone=inputs.teacher, device=device, progress=progress)

    return replace(
        inputs,
        source=[extracted(cache) for cache in caches.sources],
        source_unlabelled=caches.unlabelled and extracted(caches.unlabelled),
        target=extracted(caches.target),
        extraction={},
        rename=None,  # The caches have their new class names already.
        teacher=None,
    )


def check_has_images(cache: Cache, purpose: str) -> None:
    if not (root := cache.listing().root).is_dir():
        raise InputError(f"{purpose} needs the images of {cache.path}, which are no longer in {root}.")
