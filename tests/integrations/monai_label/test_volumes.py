"""Plain `monailabel start_server` with a parotid_mri run: volumes and regions."""

from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk

from sonocad.cohort import simulate_cohort
from tests.integrations.monai_label.server import ENVIRONMENTS, refusal, running, scripts
from tests.studies.parotid_mri.test_bundle import DIRECTIONS, phantom, write_series
from tests.support import read_rows, sonocad, write_rows

pytestmark = pytest.mark.xdist_group("label regions")

BOX = [17, 10, 57, 40]
VOLUMES = "listed.nii.gz", "series", "unlisted.nrrd"


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path)) > 0


@pytest.fixture(scope="module")
def made(region_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("volumes")
    # Annotated stills, so that there is enough to retrain on.
    table = simulate_cohort(studies := folder / "studies", patients=10, images_per_patient=1, shape=(64, 80), seed=3)
    image, truth = phantom(DIRECTIONS["oblique"])
    write_series(image, studies / "series")
    for name in VOLUMES[::2]:
        sitk.WriteImage(image, studies / name)
    rows = [{"image": name, "roi": " ".join(map(str, BOX)), "frame": 9, "patient": "p"} for name in VOLUMES]
    sonocad("predict", region_run, write_rows(studies / "all.csv", rows), "-o", folder / "predicted")
    wanted = {row["image"]: row for row in read_rows(folder / "predicted" / "predictions.csv")}
    masks = {name: voxels(folder / "predicted" / row["mask"]) for name, row in wanted.items()}
    write_rows(table, [*read_rows(table), *rows[:2]])
    return SimpleNamespace(studies=studies, labels=folder / "labels", truth=truth, wanted=wanted, masks=masks)


@pytest.fixture(scope="module")
def server(made, region_run, tmp_path_factory):
    options = "--studies", made.studies, "-o", made.labels, "--environment", ENVIRONMENTS
    assert "start_server --verbose WARNING" in sonocad("label", region_run, *options, "--set-up-only")
    command = scripts() / "monailabel", "start_server", "--app", made.labels, "--studies", made.studies
    with running(command, tmp_path_factory.mktemp("server")) as server:
        yield server


def test_the_app_guards_a_server_that_was_started_with_its_own_defaults(server):
    assert server.listening == [("127.0.0.1", server.port)]
    assert "not on 0.0.0.0" in server.log
    assert server.request("GET", "/info/", Origin="https://page.example")[0] == 403
    assert server.request("GET", "/info/", Host="rebound.example")[0] == 403
    assert server.request("GET", "/model/start")[0] == 404
    assert not server.contacts


@pytest.mark.parametrize(
    ("key", "params"),
    [
        ("listed.nii.gz", {}),
        ("series", {"result_extension": ".nrrd"}),
        ("unlisted.nrrd", {"roi": [57, 17, 40, 10, 5, 13], "foreground": []}),
    ],
)
def test_a_volumes_mask_equals_that_of_predict_and_lies_on_the_lesion(server, made, key, params):
    file, answer = server.client().infer("start-region", key, params)
    assert np.array_equal(voxels(file), made.masks[key])
    assert (answer["roi"], answer["frame"], answer["diagnosis"]) == (BOX, 9, made.wanted[key]["predicted"])
    truth = sitk.GetArrayFromImage(made.truth) > 0
    assert 2 * (truth & voxels(file)).sum() / (truth.sum() + voxels(file).sum()) > 0.85
    (view := server.folder / "view.nrrd").write_bytes(server.request("GET", f"/datastore/image?image={key}")[1])
    for image in view, file:
        assert sitk.ReadImage(image).IsSameImageGeometryAs(made.truth, 1e-4, 1e-4)


def test_the_requests_box_or_points_go_before_the_table(server, made):
    client, truth = server.client(), sitk.GetArrayFromImage(made.truth) > 0
    assert client.info()["models"]["start-region"]["type"] == "deepgrow"
    assert client.infer("start", "listed.nii.gz", {"box": [20, 12, 55, 38]})[1]["roi"] == [20, 12, 55, 38]
    for points in [[26, 25, 9], [48, 25, 9]], [[26, 25, 9], [48, 25, 9], [37, 17, 9], [37, 33, 9]]:
        file, answer = client.infer("start", "listed.nii.gz", {"foreground": points})
        assert answer["roi"] != BOX
        assert 2 * (truth & voxels(file)).sum() / (truth.sum() + voxels(file).sum()) > 0.85
    assert "needs a region" in refusal(client.infer, "start", "unlisted.nrrd", {})
    assert "covers nothing" in refusal(client.infer, "start", "series", {"box": [100, 100, 120, 120]})
    assert "no frame 40" in refusal(client.infer, "start", "series", {"foreground": [[30, 30, 40]]})
    assert "Ask for .nii.gz" in refusal(client.infer, "start", "series", {"result_extension": ".png"})


def test_the_loop_on_volumes(server, made, tmp_path):
    client = server.client()
    handed = [client.next_sample("uncertain", {}) for _ in VOLUMES]
    assert {sample["id"] for sample in handed} == set(VOLUMES)
    assert (handed[-1]["id"], handed[-1]["uncertainty"]) == ("unlisted.nrrd", None)
    client.infer("start", "series", {"box": [20, 12, 55, 38]})
    client.infer("start", "listed.nii.gz", {})
    # Stored in another order than the volume, as a viewer may.
    sitk.WriteImage(made.truth[:, ::-1, ::-1], file := str(tmp_path / "corrected.nii.gz"))
    for key in VOLUMES:
        client.save_label(key, file, params={"diagnosis": "benign", "patient": "p"})
        assert np.array_equal(voxels(client.download_label(key, "final")), sitk.GetArrayFromImage(made.truth))
    # A later diagnosis leaves the mask with its own region.
    client.infer("start", "series", {"box": BOX})
    assert (
        server.request(
            "PUT",
            "/datastore/label/info?label=series&tag=final",
            'info={"diagnosis": "benign"}',
            Content_Type="application/x-www-form-urlencoded",
        )[0]
        == 200
    )
    rows = {row["image"].removeprefix("../studies/"): row for row in read_rows(made.labels / "labels.csv")}
    assert len(rows) == 13
    assert [rows[key]["roi"] for key in VOLUMES[:2]] == ["17 10 57 40", "20 12 55 38"]

    task = server.retrain()
    assert task["status"] == "DONE", task
    assert not client.info()["train_stats"]["start"]["fine_tuned"]
    sonocad("predict", made.labels / "round-1", made.studies / "all.csv", "-o", tmp_path / "new")
    wanted = read_rows(tmp_path / "new" / "predictions.csv")[0]
    file, answer = client.infer("retrained", VOLUMES[0], {})
    assert np.array_equal(voxels(file), voxels(tmp_path / "new" / wanted["mask"]))
    assert answer["probabilities"]["benign"] == pytest.approx(float(wanted["p_benign"]), abs=1e-6)
    assert wanted["p_benign"] != made.wanted[VOLUMES[0]]["p_benign"]
