"""A measurement report (DICOM PS3.16, TID 1500) with the diagnosis, the outline's sizes and the box."""

import hashlib
from collections.abc import Sequence
from typing import Any

import highdicom as hd
import numpy as np
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import SecondaryCaptureImageStorage

from sonocad import __version__
from sonocad.cohort import Box
from sonocad.inference import Prediction, Reading
from sonocad.integrations.dicom.maker import Maker, long_string
from sonocad.integrations.dicom.source import Frame, Source, instances

SCHEME = "99SONOCAD"
_DIAGNOSIS = Code("29308-4", "LN", "Diagnosis")
_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")


def structured_report(
    source: Source, frames: Sequence[Frame], reading: Reading, seg: Dataset | None, *, maker: Maker
) -> Dataset:
    """Encode one input's results. For a cine, these are the summary, with the sizes and box of the key frame."""
    algorithm = sr.AlgorithmIdentification(maker.name, __version__, parameters=[f"SHA-256 of weights: {maker.digest}"])
    summary, key = reading.summary, source.frames[reading.key[0].frame or 0]
    groups = [_diagnosis(reading, frames, algorithm)]
    for number, target in enumerate(list(summary.structures.values()) or [summary], 1):
        if seg is not None and target.mask_area:
            groups.append(_outline(target, seg, number, frames, key, algorithm))
    if summary.box:
        groups.append(_box(summary.box, summary.box_score or 0.0, key, algorithm))
    device = sr.DeviceObserverIdentifyingAttributes(maker.uid, name=maker.name)
    content = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device)),
        codes.SCT.ImagingProcedure,
        groups,
    )
    notes: Dataset = sr.ContainerContentItem(_EVALUATIONS, relationship_type="CONTAINS")
    notes.ContentSequence = [sr.TextContentItem(codes.DCM.Comment, maker.notice, relationship_type="CONTAINS")]
    content[0].ContentSequence.append(notes)
    report = sr.ComprehensiveSR(
        [source.template, *(frame.tags for frame in frames), *([] if seg is None else [seg])],
        content,
        is_complete=True,
        coding_schemes=[hd.coding_schemes.CodingSchemeIdentificationItem(SCHEME, name="sonocad's classes and counts")],
        **maker.new_series("report", 9002),
    )
    # The template gave the patient and the study, and is no evidence itself.
    series = report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence[0]
    series.ReferencedSOPSequence = instances(frames)
    return report


def _diagnosis(reading: Reading, frames: Sequence[Frame], algorithm: sr.AlgorithmIdentification) -> Any:
    summary, task, several = reading.summary, reading.task, len(reading.rows) > 1
    numbers, answers = [], []
    if summary.probabilities and summary.predicted:
        answers.append(sr.QualitativeEvaluation(_DIAGNOSIS, _own(summary.predicted)))
        numbers += [
            _number(f"Probability of {name}", p, derivation=codes.SCT.Mean if several else None)
            for name, p in zip(task.classes, summary.probabilities, strict=True)
        ]
        if task.positive is not None and summary.threshold is not None:
            numbers.append(_number(f"Threshold for {task.positive}", summary.threshold))
    if summary.quality is not None:
        numbers.append(_number("Predicted Dice of the outline", summary.quality))
    finds = summary.mask_area is not None or summary.detections is not None
    if several:
        counts = {"Frames predicted": len(reading.predicted)}
        counts |= {"Frames with a finding": len(reading.found)} if finds else {}
        numbers += [_number(name, count) for name, count in counts.items()]
    facts = {
        "Target found": bool(reading.found) if finds else None,
        "From a scanner that the model has not seen": summary.unfamiliar,
    }
    if summary.rule:
        facts["A rule changed the predicted class"] = True
    answers += [
        sr.QualitativeEvaluation(_own(name), codes.SCT.Yes if value else codes.SCT.No)
        for name, value in facts.items()
        if value is not None
    ]
    return sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(hd.UID(), "Diagnosis"),
        algorithm_id=algorithm,
        measurements=numbers,
        qualitative_evaluations=answers,
        source_images=[sr.SourceImageForMeasurementGroup(*image) for image in _images(frames)],
    )


def _outline(
    summary: Prediction,
    seg: Dataset,
    number: int,
    frames: Sequence[Frame],
    key: Frame,
    algorithm: sr.AlgorithmIdentification,
) -> Any:
    sizes = (
        (codes.SCT.LongAxis, summary.diameter_mm, codes.UCUM.Millimeter),
        (codes.SCT.Area, summary.area_mm2, codes.UCUM.SquareMillimeter),
        (_own("Circumference of a fitted ellipse"), summary.circumference_mm, codes.UCUM.Millimeter),
        (codes.SCT.Volume, summary.volume_mm3, codes.UCUM.CubicMillimeter),
    )
    measured = None if summary.slices else [sr.SourceImageForMeasurement(*key.reference)]
    images = [sr.SourceImageForSegmentation(*image) for image in _images(frames)]
    segment = seg.SegmentSequence[number - 1]
    # Even for one plane: the planar template names a frame and a segment together, which dciodvfy takes for an error.
    return sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(segment.TrackingUID, segment.TrackingID),
        referenced_segment=sr.ReferencedSegment(seg.SOPClassUID, seg.SOPInstanceUID, number, source_images=images),
        algorithm_id=algorithm,
        measurements=[
            sr.Measurement(name, size, unit, referenced_images=measured) for name, size, unit in sizes if size
        ],
    )


def _box(box: Box, score: float, frame: Frame, algorithm: sr.AlgorithmIdentification) -> Any:
    # DICOM's coordinates count from the first pixel's outer corner, as a box with its end excluded does.
    x0, y0, x1, y1 = box
    corners = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)], float)
    # highdicom looks the SOP class up and knows no retired ones, so the true image goes in afterwards.
    region = sr.ImageRegion("POLYLINE", corners, sr.SourceImageForRegion(SecondaryCaptureImageStorage, hd.UID()))
    region.ContentSequence = [sr.SourceImageForRegion(*frame.reference)]
    return sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(hd.UID(), "Detection"),
        referenced_region=region,
        geometric_purpose=codes.SCT.BoundedBy,
        algorithm_id=algorithm,
        measurements=[_number("Detection score", score)],
    )


def _images(frames: Sequence[Frame]) -> list[tuple[str, str, list[int] | None]]:
    """List each instance once, with all of its frames that are meant."""
    numbers: dict[tuple[str, str], list[int]] = {}
    for kind, instance, number in (frame.reference for frame in frames):
        numbers.setdefault((kind, instance), []).extend(number or ())
    return [(*image, own or None) for image, own in numbers.items()]


def _number(meaning: str, value: float, derivation: Code | None = None) -> sr.Measurement:
    return sr.Measurement(_own(meaning), value, codes.UCUM.NoUnits, derivation=derivation)


def _own(meaning: str) -> Code:
    """Make a private code, since no vocabulary has the user's classes. Equal words always get equal codes."""
    return Code(hashlib.sha256(meaning.encode()).hexdigest()[:16].upper(), SCHEME, long_string(meaning))
