import pytest

from sonocad.audit.spelling import misspellings


@pytest.mark.parametrize(
    "pair",
    [
        "benign/bening",
        "malignant/malignent",
        "normal/nromal",
        "grade 1/Grade_1",
        "non-mass/non mass",
        "sjogren/sjögren",
    ],
)
def test_slips(pair):
    usual, rare = pair.split("/")
    assert list(misspellings({rare: 1, usual: 50})) == [(rare, usual)]


@pytest.mark.parametrize(
    "pair",
    [
        *(
            "normal/abnormal",
            "typical/atypical",
            "hypoechoic/hyperechoic",
            "malignant/premalignant",
            "benign/malignant",
        ),
        *("grade 1/grade 2", "grade II/grade III", "BI-RADS 4a/BI-RADS 4b", "ER+/ER-", "1/-1", "1.5/15", "+/-"),
    ],
)
def test_different_classes(pair):
    usual, rare = pair.split("/")
    assert not list(misspellings({rare: 1, usual: 50}))
