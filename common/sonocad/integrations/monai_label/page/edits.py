"""Saving what the reader does on the page."""

from collections.abc import Mapping
from typing import Any

from sonocad.errors import Refusal
from sonocad.integrations.monai_label.corrections import Conflict, Corrections, text_parameter
from sonocad.integrations.monai_label.exchange import mask_shape
from sonocad.integrations.monai_label.run_lengths import from_runs

LONGEST_NOTE = 2000
_ORIGINS = {
    "mask_origin": (None, "drawn", "corrected", "accepted", "given"),
    "label_origin": (None, "chosen", "accepted", "given"),
}


def save_edit(corrections: Corrections, key: str, edit: Mapping[str, Any]) -> None:
    """Save a study's whole annotation. It becomes a label once it is accepted, and is kept aside until then.

    An edit names the revisions that it may replace, so it never replaces work that its reader has not seen.
    Sending it twice does no harm.
    """
    annotation, action, after = edit.get("annotation"), edit.get("action"), edit.get("after")
    if not (isinstance(annotation, dict) and isinstance(after, list) and action in ("edit", "accept", "skip")):
        raise Refusal("The edit cannot be read. Reload the page.")
    if any(annotation.get(name) not in values for name, values in _ORIGINS.items()):
        raise Refusal("The edit does not say where its mask and its class came from. Reload the page.")
    if edit.get("folder") != corrections.folder.identity:
        raise Refusal("The server now works in another labels folder. Start it with the earlier command.")
    note = annotation.get("note")
    if not isinstance(note, str) or len(note) > LONGEST_NOTE:
        raise Refusal(f"A note must be text of at most {LONGEST_NOTE} characters.")
    current = corrections.entry(key)
    revision = text_parameter(edit, "revision")
    if corrections.revision(key) not in (*after, revision):
        by = f" by {current['saved_by']}" if current.get("saved_by") else ""
        raise Conflict(
            f"{key} was changed{by} in another tab or viewer since you opened it.", corrections.revision(key)
        )

    case = corrections.earlier[key]
    shape = mask_shape(case, volumes=corrections.volumes)
    mask = from_runs(annotation.get("runs"), shape, structures=len(corrections.vocabulary.segments))
    label = text_parameter(annotation, "label")
    entry = {
        "label": label if label == case.label else corrections.checked_class(label),
        **{name: annotation.get(name) for name in _ORIGINS},
        "drafted_by": text_parameter(annotation, "drafted_by"),
        "reader_note": note,
        "saved_by": text_parameter(edit, "reader") or corrections.reader,
        "revision": revision,
    }
    if action == "accept" or (action == "edit" and key in corrections.saved):
        corrections.replace_label(key, mask if entry["mask_origin"] else None, entry)
    else:
        corrections.put_aside(key, entry | {"runs": annotation["runs"], "skipped": action == "skip"})
