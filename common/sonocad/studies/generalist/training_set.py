"""The training cases of one generalist, and what its stages work out about them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from monai.data import Dataset
from scipy import ndimage

from sonocad.cohort import Box
from sonocad.cohort.folds import stratified_folds
from sonocad.disk_list import DiskList
from sonocad.errors import Refusal
from sonocad.parallel import each
from sonocad.studies.generalist.candidates import Candidate, find_candidates
from sonocad.studies.generalist.decoder import SUBPIXELS
from sonocad.studies.generalist.feature_cache import FeatureCache
from sonocad.studies.generalist.inferer import scored_views
from sonocad.studies.generalist.model import MEMBERS, Ensemble, Generalist, unmirror
from sonocad.studies.generalist.views import Scene, View
from sonocad.training.runner import Workspace

Result = TypeVar("Result")

MOST_LESIONS = 2
"""Of one scan, for reference crops."""


@dataclass(frozen=True)
class Example:
    scene: Scene
    mask: np.ndarray | None
    """uint8, 0 or 255. None if it is not known where, or whether, there is a target."""
    label: int
    part: int
    """The member that does not learn from it."""


@dataclass(frozen=True)
class Shot:
    """One view of one example."""

    example: int
    view: View
    candidate: Candidate | None = None


class Bench:
    """All is worked out on first use and none of it is stored, so a resumed run arrives at the same."""

    def __init__(self, *, network: Generalist, dataset: Dataset, workspace: Workspace, views: int, seed: int) -> None:
        self.network, self.dataset, self.workspace = network, dataset, workspace
        self.views, self.seed = max(views, scored_views(network)), seed
        self.items = dataset.data
        self._tokens: dict[str, DiskList[np.ndarray]] = {}
        outlined = {item["group"] for item in self.items if item["has_target"]}
        if network.outlines and 0 < len(outlined) < MEMBERS:
            raise Refusal(
                f"A training side has masks from {len(outlined)} patients, and outlines need {MEMBERS}. "
                "Add masks, or remove the `mask` column."
            )

    @classmethod
    def shared(cls, *, workspace: Workspace, feature_cache: Path | None, **options: Any) -> "Bench":
        """The one bench of all the stages of a model."""
        if "bench" not in workspace.memory:
            workspace.memory["bench"] = cls(workspace=workspace, **options)
            options["network"].encoder.cache = FeatureCache(feature_cache)
        return workspace.memory["bench"]

    def stack(self, function: Callable[[int], torch.Tensor], count: int) -> torch.Tensor:
        """`function` of each index, stacked.

        Rows go straight into one block. Thousands of small tensors, each made between large temporary ones,
        would fragment the heap by gigabytes.
        """
        rows = torch.empty(0)
        for index, row in enumerate(self._each(function, count)):
            if index == 0:
                rows = torch.empty(count, *row.shape, dtype=row.dtype)
            rows[index] = row
        return rows

    def _each(self, function: Callable[[int], Result], count: int) -> Iterator[Result]:
        for done, result in enumerate(each(function, range(count)), 1):
            yield result
            self.workspace.progress(done / count, f"{done} of {count}")

    def _on_disk(self, function: Callable[[int], Result], count: int) -> DiskList[Result]:
        return DiskList(self._each(function, count), getattr(self.dataset, "cache_dir", None))

    @cached_property
    def empty_class(self) -> int:
        """The class without a target: nine in ten of its masks are empty, or it is called normal and has none."""
        empty = []
        for label, name in enumerate(self.network.task.classes if self.network.outlines else ()):
            targets = [item["has_target"] for item in self.items if item["label"] == label and item["mask"]]
            if np.mean(targets) <= 0.1 if targets else name.casefold() == "normal":
                empty.append(label)
        return empty[0] if len(empty) == 1 else -1

    def parts(self, count: int) -> list[int]:
        strata = [f"{item['label']} {item['has_target']}" for item in self.items]
        return stratified_folds(strata, [item["group"] for item in self.items], count=count, seed=self.seed)

    @cached_property
    def examples(self) -> DiskList[Example]:
        parts = self.parts(MEMBERS)

        def example(index: int) -> Example:
            item = self.dataset[index]
            known = item["has_mask"] or item["label"] == self.empty_class >= 0
            mask = 255 * np.asarray(item["mask"][0], np.uint8)
            # A target that was cropped or shrunk away must not pass for a scan without one.
            usable = known and (mask.any() or not item["has_target"])
            return Example(Scene.of(item["image"]), mask if usable else None, item["label"], parts[index])

        return self._on_disk(example, len(parts))

    @cached_property
    def whole_shots(self) -> list[Shot]:
        """`views` in a row for each example."""
        return [
            Shot(index, view)
            for index, example in enumerate(self.examples)
            for view in example.scene.whole_views(self.network.scan_size, self.views)
        ]

    @cached_property
    def first_pass(self) -> DiskList[np.ndarray]:
        """Each example's maps, for all its whole views, from the finder that has not seen it."""
        finder, shots = self.network.finder.eval(), torch.arange(len(self.whole_shots)).view(-1, self.views)
        self.project("finder")
        return self._on_disk(lambda i: finder.maps(self.tokens("finder", shots[i]), self.examples[i].part), len(shots))

    @cached_property
    def crop_shots(self) -> list[Shot]:
        """The finder's held-out candidates, false alarms included, and views around the reference lesions."""
        size, shots = self.network.crop_size, []
        for index, (example, maps) in enumerate(zip(self.examples, self.first_pass, strict=True)):
            scene = example.scene
            shots += [
                Shot(index, scene.rounded_crop_view(c.box, size), c) for c in find_candidates(unmirror(maps), scene)
            ]
            for box in _lesions(example.mask):
                shots += [Shot(index, view) for view in scene.jittered_crop_views(box, size, self.views - 1)]
        return shots

    def shots(self, part: str) -> list[Shot]:
        return self.whole_shots if part == "finder" else self.crop_shots

    def features(self, shot: Shot) -> Any:
        return self.network.encoder.features(self.examples[shot.example].scene, shot.view)

    def target(self, shot: Shot) -> np.ndarray | None:
        """The reference mask on the grid of a decoder's output."""
        mask, size = self.examples[shot.example].mask, shot.view.size // self.network.encoder.patch * SUBPIXELS
        return None if mask is None else shot.view.sample(mask, size)

    def fit_projection(self, part: str) -> None:
        """Find the tokens' principal components on a sample, then project them all."""
        shots = self.shots(part)
        sample = each(
            lambda shot: self.features(shot).tokens.flatten(0, 1)[::7].clone(), shots[:: len(shots) // 300 | 1]
        )
        self._ensemble(part).projection.fit(torch.cat(list(sample)))
        self.project(part)

    def project(self, part: str) -> None:
        """Work out the decoders' input for each shot, unless that has been done."""
        if part not in self._tokens:
            ensemble, shots = self._ensemble(part), self.shots(part)

            def bits(index: int) -> np.ndarray:
                # NumPy has no bfloat16.
                return ensemble.tokens(self.features(shots[index])).cpu().view(torch.int16).numpy()

            self._tokens[part] = self._on_disk(bits, len(shots))

    def tokens(self, part: str, shots: torch.Tensor) -> torch.Tensor:
        """What `project` gave for these shots, in their shape."""
        rows = np.stack([self._tokens[part][index] for index in shots.flatten().tolist()])
        return torch.from_numpy(rows).view(torch.bfloat16).unflatten(0, shots.shape)

    def _ensemble(self, part: str) -> Ensemble:
        return self.network.finder if part == "finder" else self.network.refiner


def _lesions(mask: np.ndarray | None) -> list[Box]:
    if mask is None:
        return []
    parts, _ = ndimage.label(mask)
    places, areas = ndimage.find_objects(parts), np.bincount(parts.ravel())[1:]
    # Specks beside a lesion are slips of the pen.
    largest = [index for index in np.argsort(-areas, kind="stable")[:MOST_LESIONS] if areas[index] > areas.max() / 50]
    return [(places[i][1].start, places[i][0].start, places[i][1].stop, places[i][0].stop) for i in largest]
