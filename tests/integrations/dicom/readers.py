"""DICOM output as other programs see it: dcmtk, dicom3tools and GDCM."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from tests.support import unavailable


def tool(name, *arguments):
    if not shutil.which(name):
        unavailable(f"{name} is absent")
    return subprocess.run([name, *map(str, arguments)], capture_output=True, encoding="utf-8", errors="replace")


def errors(*files):
    """What dciodvfy has against the files."""
    lines = [line for file in files for line in tool("dciodvfy", file).stderr.splitlines()]
    assert sum(line in ("Segmentation", "ComprehensiveSR") for line in lines) == len(files)
    return [line for line in lines if line.startswith("Error")]


def values(file, tag):
    """All the values of an attribute, at any depth."""
    return re.findall(r"^\S+ \w\w \[(.*)\] +#", tool("dcmdump", "+L", "-Un", "+P", tag, file).stdout, re.MULTILINE)


def seg_masks(file, scratch):
    """The frames of a segmentation, by dcmtk."""
    (scratch := scratch / f"{file.stem}-frames").mkdir()
    assert tool("dcm2pnm", "+Fa", "+op", file, scratch / "f").returncode == 0
    frames = sorted(scratch.iterdir(), key=lambda frame: int(frame.name.split(".")[1]))
    return np.array([np.asarray(Image.open(frame)) > 0 for frame in frames])


def report(file):
    """Each measurement group of a report, by dcmtk: {tracking identifier: {concept: value}}."""
    dump = tool("dsr2xml", file)
    assert dump.returncode == 0
    assert all("VR checker does not support" in line for line in dump.stderr.splitlines()), dump.stderr
    groups = {}
    for group in ElementTree.fromstring(dump.stdout.encode()).iter("container"):
        if group.findtext("concept/meaning") == "Measurement Group":
            items = {
                item.findtext("concept/meaning"): _value(item) for item in group if item.find("concept") is not None
            }
            groups[items["Tracking Identifier"]] = items
    return groups


def _value(item):
    if item.tag == "num":
        return float(item.findtext("value"))
    if item.tag == "image":
        return item.find("value/instance").get("uid"), item.findtext("value/frames")
    if item.tag == "scoord":
        return item.findtext("data"), _value(item.find("image"))
    return item.findtext("meaning" if item.tag == "code" else "value")
