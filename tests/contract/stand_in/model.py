"""A bundle unlike gss in every way that the contract allows: it has no trainer, takes a region, gives boxes,
and stores a head whose size depends on the data."""

import numpy as np
import torch
from scipy import ndimage
from skimage.filters import threshold_otsu

from sonocad.cohort.inspection import bounding_box
from sonocad.heads import Fitted
from sonocad.networks import Model


class Neighbours(Model):
    outputs = frozenset({"probabilities", "mask", "boxes"})

    def __init__(self, *, sizes=None):
        super().__init__(sizes)
        self.examples = Fitted()
        self.examples.declare("features")
        self.examples.declare("labels", dtype=torch.int64)
        self.shape_heads()


def remember(network, dataset):
    network.examples.store(features=torch.stack([measure(item["image"][0])[1] for item in dataset]))
    network.examples.store(labels=[item["label"] for item in dataset])


def measure(image):
    image = np.asarray(image)
    smooth = ndimage.gaussian_filter(image, 1.5)
    regions, _ = ndimage.label(smooth < threshold_otsu(smooth))
    mask = ndimage.binary_fill_holes(regions == np.bincount(regions[regions > 0]).argmax())
    return mask, torch.tensor([np.log(image.shape[0] / image.shape[1]), smooth[mask].mean() / smooth.mean()]).float()


def infer(inputs, network):
    mask, features = measure(inputs[0, 0])
    nearest = (network.examples.features - features).norm(dim=1).argsort()[:7]
    logits = (torch.bincount(network.examples.labels[nearest], minlength=network.sizes["classes"]) + 1).log()[None]
    return {
        "logits": logits,
        "probabilities": network.decision(logits),
        "mask": torch.tensor(mask)[None, None].float(),
        "boxes": torch.tensor([[bounding_box(mask)]]).float(),
        "box_scores": torch.ones(1, 1),
    }
