"""Train nnU-Net v2 (2D) for a fixed time and outline a test fold. benchmark_generalist.py runs it in its own
environment, on a folder in nnU-Net's raw layout.

nnU-Net's plan assumes a GPU: on a CPU it would take a few dozen steps in an hour. Two changes give it its best
chance: small batches, and its own polynomial decay of the learning rate stretched over the time allowed.
"""

import json
import os
import sys
import time
from importlib.metadata import version
from pathlib import Path

BATCH_SIZE = 4


def main(folder: Path, seconds: float, threads: int) -> None:
    os.environ.update({f"nnUNet_{name}": str(folder / name) for name in ("raw", "preprocessed", "results")})
    os.environ.update(nnUNet_n_proc_DA=str(threads), nnUNet_compile="false")
    import numpy as np
    import torch
    from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
    from nnunetv2.imageio.natural_image_reader_writer import NaturalImage2DIO
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

    torch.set_num_threads(threads)
    planning.extract_fingerprints([1], num_processes=threads)
    planning.plan_experiments([1])
    planning.preprocess([1], configurations=["2d"], num_processes=[threads])
    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112 - augment in this process, within the same threads
    (prepared,) = (folder / "preprocessed").glob("Dataset001*")
    plans, dataset = (json.loads((prepared / name).read_bytes()) for name in ("nnUNetPlans.json", "dataset.json"))
    plans["configurations"]["2d"]["batch_size"] = BATCH_SIZE
    trainer = nnUNetTrainer(plans | {"continue_training": False}, "2d", "all", dataset, device=torch.device("cpu"))
    trainer.on_train_start()
    trainer.network.train()
    torch.set_num_threads(threads)

    started, cpu, steps = time.monotonic(), time.process_time(), 0
    while (done := (time.monotonic() - started) / seconds) < 1:
        for group in trainer.optimizer.param_groups:
            group["lr"] = trainer.initial_lr * (1 - done) ** 0.9
        loss = trainer.train_step(next(trainer.dataloader_train))["loss"]
        steps += 1
        if steps % 20 == 1:
            print(f"step {steps}, {done:.0%} of the time, loss {loss:.3f}", flush=True)
    facts = {"steps": steps, "seconds": seconds, "cpu_seconds": time.process_time() - cpu, "threads": threads}
    trainer.save_checkpoint(str(Path(trainer.output_folder, "checkpoint_final.pth")))

    predictor = nnUNetPredictor(device=torch.device("cpu"), perform_everything_on_device=False, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(trainer.output_folder_base, use_folds=("all",))
    (folder / "predicted").mkdir(exist_ok=True)
    for path in sorted((folder / "raw" / prepared.name / "imagesTs").iterdir()):
        _, probabilities = predictor.predict_single_npy_array(
            *NaturalImage2DIO().read_images([str(path)]), None, None, True
        )
        np.save(folder / "predicted" / path.stem.removesuffix("_0000"), probabilities[1, 0])
    (folder / "done.json").write_text(json.dumps(facts | {"version": version("nnunetv2")}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
