"""The example under each command's `--help`."""

EXAMPLES = {
    "demo": ["demo -o demo"],
    "train": [
        "train generalist cases.csv -o runs/first",
        "train generalist sheet.xlsx --images export --column patient=MRN --label Diagnosis -o runs/sheet",
        "train generalist cases.csv -o curve --learning-curve",
    ],
    "check": ["check cases.csv --html check.html"],
    "features": ["features cases.csv -o features.csv --filters log,wavelet"],
    "predict": ["predict breast-lesion scan.png -o answers", "predict runs/first new_scans -o predictions"],
    "evaluate": ["evaluate runs/first other_hospital.csv -o external"],
    "compare": ["compare runs/first runs/second -o comparison"],
    "report": ["report runs/first --reader BIRADS --sensitivity 0.95"],
    "label": ["label breast-lesion --studies scans"],
    "pack": ['pack runs/first -o packs --name thyroid --authors "Your names"'],
    "onnx": ["onnx runs/first -o exported"],
    "upgrade": ["upgrade runs/old"],
    "list": ["list", "list generalist"],
}


def epilog(command: str) -> str:
    # Click does not wrap a paragraph that starts with \b.
    return "\n".join(["\b", "For example:", *(f"  sonocad {example}" for example in EXAMPLES[command])])
