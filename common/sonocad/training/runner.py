"""The one runner: it trains a config's stages in order, and resumes between and within them.

A training config lists its `stages`. Each is a dictionary with a `name`, the id of its `job`, a relative
`cost` for the progress bar, and whatever else the config reads from it as `@stage#...`. A job is a `Trainer`,
which is checkpointed after every epoch, or any callable, which changes `@network` in place. Each job is built
only when its turn comes, so it can use what the stages before it have learnt. The list too is built anew after each
stage, so that a search can decide how to go on.

A stage may also have `before` and `after`, the ids of callables around its job; `when`, which leaves it out if false;
and `checkpoint_every`, for epochs that are quicker than saving. What a callable returns is recorded among `choices`.

Under torchrun, rank 0 does all this, and calls in the other ranks for each `Trainer`. They build it from the state that
a resume would start from, so they need no files, and nothing that they hold outlasts the stage.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.bundle import ConfigParser

from sonocad.bundle import Components, Config
from sonocad.bundle.weights import save_tensors
from sonocad.cohort import Case, Split, Task
from sonocad.errors import Refusal, SonocadError, root_cause
from sonocad.exits import INTERRUPTED, REFUSED
from sonocad.networks import Model, Sizes, task_sizes
from sonocad.progress import Progress, silent, subtask
from sonocad.training.team import Team, current_team, lost_contact
from sonocad.training.trainer import Trainer

_Datalists = dict[str, tuple[dict[str, Any], ...]]


@dataclass
class Workspace:
    """What a config gets as `@workspace`."""

    progress: Progress = silent
    """For a long callable to say how far it is."""
    memory: dict[Any, Any] = field(default_factory=dict)
    """Shared by the stages of one model. A resume starts it empty, so it holds only what can be worked out again."""
    saved: dict[str, Any] = field(default_factory=dict)
    """Tensors and plain values that pass from stage to stage in the checkpoint, and not into the model."""


@dataclass
class Fit:
    """One model, and how far its training has come."""

    model: Model
    stages_done: int = 0
    trainer: dict[str, Any] | None = None
    """The state of the stage in progress."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """The losses of each epoch."""
    saved: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, Any] = field(default_factory=dict)
    """What the stages chose, and on what grounds."""

    def state(self) -> dict[str, Any]:
        return vars(self) | {"model": self.model.state_dict(), "sizes": self.model.fitted_sizes()}

    def save(self, path: Path) -> None:
        save_tensors(path, self.state())

    @classmethod
    def load(cls, config: Config, path: Path) -> "Fit":
        return cls.restore(config, torch.load(path, map_location="cpu", weights_only=True))

    @classmethod
    def restore(cls, config: Config, state: dict[str, Any]) -> "Fit":
        model = _build_model(config, state.pop("sizes"))
        model.load_state_dict(state.pop("model"))
        return cls(model, **state)


def fit_model(
    config: Config,
    split: Split,
    task: Task,
    *,
    earlier: Model | None,
    checkpoint: Path,
    cache_dir: Path,
    progress: Progress,
) -> Fit:
    """Train one model on `split.train`, from `checkpoint` if that exists. It never sees `split.test`."""
    fit = Fit.load(config, checkpoint) if checkpoint.is_file() else Fit(_new_model(config, task, earlier))
    workspace, data = Workspace(saved=fit.saved), _datalists(config, split, task)
    while (index := fit.stages_done) < len(stages := _stages(config, fit.model, data, workspace)):
        stage, costs = stages[index], np.cumsum([0, *(stage.get("cost", 1) for stage in stages)])
        seed = int(np.random.SeedSequence([config["seed"], index]).generate_state(1)[0])
        torch.manual_seed(seed)
        step = subtask(progress, costs[index] / costs[-1], costs[index + 1] / costs[-1], stage["name"])
        components = _stage_components(config, fit.model, data, stage, cache_dir, workspace)
        workspace.progress = silent
        if "before" in stage and not fit.trainer:
            components[stage["before"]]()
        if isinstance(job := components[stage["job"]], Trainer):
            job.seed = seed
            _watch(job, fit, stage=stage, checkpoint=checkpoint, progress=step)
            _train(job, fit, config=config, data=data, stage=stage)
        else:
            workspace.progress = step
            fit.choices |= job() or {}
        if "after" in stage:
            fit.choices |= components[stage["after"]]() or {}
        fit.stages_done, fit.trainer = index + 1, None
        fit.save(checkpoint)
    workspace.memory.clear()
    fit.model.eval()
    return fit


def check_stages(config: Config, split: Split, task: Task, *, earlier: Model | None) -> Model:
    """Build the model and every job without running any, so that a bad setting is refused before training."""
    try:
        model, data = _new_model(config, task, earlier), _datalists(config, split, task)
        # Stages that differ only in their numbers, as those of a search do, are built once.
        for stage in {stage["job"]: stage for stage in _stages(config, model, data, Workspace())}.values():
            job = _stage_components(config, model, data, stage, None, Workspace())[stage["job"]]
            if isinstance(job, Trainer) and job.state.max_epochs < 1:
                raise Refusal(f"The stage {stage['name']!r} would train nothing. Set max_epochs to 1 or more.")
    except SonocadError:
        raise
    except (RuntimeError, ValueError, KeyError, TypeError) as error:
        raise Refusal(f"The config cannot be built with these settings: {root_cause(error)}") from error
    return model


def _build_model(config: Config, sizes: Sizes) -> Model:
    components = config.updated({"network_def": config["network_def"] | {"sizes": dict(sizes)}}).build()
    return components["network"]


def _new_model(config: Config, task: Task, earlier: Model | None) -> Model:
    torch.manual_seed(config["seed"])
    model = _build_model(config, task_sizes(task))
    model.set_task(task)
    if earlier is not None:
        model.start_from(earlier)
    return model


def _datalists(config: Config, split: Split, task: Task) -> _Datalists:
    def datalist(cases: Sequence[Case]) -> tuple[dict[str, Any], ...]:
        return tuple(case.inputs(region=config.region) | case.targets(task.classes) for case in cases)

    return {"train_datalist": datalist(split.train), "validate_datalist": datalist(split.validation)}


def _stages(config: Config, model: Model, data: _Datalists, workspace: Workspace) -> list[dict[str, Any]]:
    stages = _stage_components(config, model, data, {}, None, workspace)["stages"]
    return [stage for stage in stages if stage.get("when", True)]


def _stage_components(
    config: Config, model: Model, data: _Datalists, stage: dict[str, Any], cache_dir: Path | None, workspace: Workspace
) -> Components:
    stage = config.content.get("stage", {}) | stage
    return config.build(network=model, stage=stage, cache_dir=cache_dir, workspace=workspace, **data)


def _watch(trainer: Trainer, fit: Fit, *, stage: dict[str, Any], checkpoint: Path, progress: Progress) -> None:
    state, name = trainer.state, stage["name"]

    @trainer.on(Events.ITERATION_COMPLETED)
    def show() -> None:
        progress(
            state.iteration / (state.max_epochs * state.epoch_length),
            f"epoch {state.epoch} of {state.max_epochs}",
        )

    @trainer.on(Events.EPOCH_COMPLETED)
    def save() -> None:
        loss = float(np.mean(trainer.losses))
        if not np.isfinite(loss):
            raise SonocadError(f"The loss in stage {name!r} is no longer finite. Train with a lower learning_rate.")
        fit.history.append({"stage": name, "epoch": state.epoch, "loss": loss, **trainer.validation_metrics()})
        if state.epoch % stage.get("checkpoint_every", 1) == 0:
            fit.trainer = trainer.checkpoint()
            fit.save(checkpoint)


def _train(trainer: Trainer, fit: Fit, *, config: Config, data: _Datalists, stage: dict[str, Any]) -> None:
    if fit.trainer:
        trainer.restore(fit.trainer)
    if trainer.state.epoch >= trainer.state.max_epochs:
        return  # Ignite would start a finished run all over again.
    if team := current_team():
        where = {"folder": str(config.folder), "device": trainer.state.device.type}
        team.send(
            where | {"config": config.content, "fit": fit.state(), "data": data, "stage": stage, "seed": trainer.seed}
        )
        trainer.run_with(team)
    else:
        trainer.run()


def together(job: Callable[[], int]) -> int:
    """Run a job that trains. Under torchrun it runs on rank 0, and the other ranks serve it until it ends."""
    if (team := current_team()) is None or team.at_work:
        return job()
    team.at_work = True
    try:
        if not team.rank:
            failures = job()
            team.send(None)
            return failures
        for order in iter(team.receive, None):
            _follow(team, order)
        raise SystemExit  # Whatever the caller goes on to do is rank 0's as well.
    except (KeyboardInterrupt, RuntimeError) as error:
        # Rank 0 says why a job has ended, unless the fault is another rank's own.
        if team.rank and (isinstance(error, KeyboardInterrupt) or lost_contact(error)):
            raise SystemExit(INTERRUPTED if isinstance(error, KeyboardInterrupt) else REFUSED) from None
        if lost_contact(error):
            raise SonocadError("Another of torchrun's processes has ended. The same command resumes.") from error
        raise
    finally:
        team.at_work = False


def _follow(team: Team, order: dict[str, Any]) -> None:
    parser, stage = ConfigParser(order["config"]), order["stage"]
    # Validation, logs and metrics are rank 0's.
    parser.update({f"{stage['job']}#{key}": None for key in ("train_handlers", "key_train_metric")})
    config = Config(Path(order["folder"]), parser.get() | {"device": team.device(order["device"])})
    fit = Fit.restore(config, order["fit"])
    components = _stage_components(config, fit.model, order["data"], stage, None, Workspace(saved=fit.saved))
    trainer = components[stage["job"]]
    trainer.seed = order["seed"]
    if fit.trainer:
        trainer.restore(fit.trainer)
    trainer.run_with(team)
