import numpy as np
from scipy import ndimage
from skimage.measure import regionprops
from sklearn.metrics import roc_auc_score

from sonocad.cohort import read_cohort, simulate_cohort
from sonocad.cohort.simulation.phantom import Phantom, simulate_scan
from sonocad.images import read_header
from tests.support import read_mask


def scans(target, severity, count=10):
    rng = np.random.default_rng(0)
    return [simulate_scan(Phantom(target=target, severity=severity), (96, 128), rng) for _ in range(count)]


def test_texture_and_shape_each_carry_the_label():
    for target in "gland", "lesion":
        pairs = scans(target, 0.1) + scans(target, 0.9)
        inside = [
            ndimage.gaussian_filter(image / 1, 1.5)[ndimage.binary_erosion(m, iterations=4)] for image, m in pairs
        ]
        solidity = [regionprops(mask.astype(int))[0].solidity for _, mask in pairs]
        assert roc_auc_score([0] * 10 + [1] * 10, list(map(np.std, inside))) > 0.9
        assert roc_auc_score([1] * 10 + [0] * 10, solidity) > 0.9


def test_echoes_fade_with_depth_and_a_cancer_casts_a_shadow():
    def below(image, mask):
        return image[-10:, mask.sum(0).argmax()].mean()

    assert all(image[5:25].mean() > image[-15:].mean() + 15 for image, _ in scans("lesion", None))
    benign, malignant = (np.mean([below(*pair) for pair in scans("lesion", level)]) for level in (0, 1))
    assert malignant < benign - 25


def test_a_cohort_is_seeded_and_marked(tmp_path):
    def cases(name, seed):
        options = {"patients": 3, "images_per_patient": 2, "normals": True, "shape": (40, 50)}
        return read_cohort(simulate_cohort(tmp_path / name, seed=seed, **options)).cases

    first, again, other = cases("a", 0), cases("b", 0), cases("c", 1)
    assert [case.image.read_bytes() for case in first] == [case.image.read_bytes() for case in again]
    assert not {case.patient for case in first} & {case.patient for case in other}
    assert [case.label for case in first[::2]] == ["benign", "malignant", "normal"]
    assert [read_mask(case.masks[0]).any() for case in first[::2]] == [True, True, False]
    assert all(read_header(case.image).simulated for case in first)
