"""Keeps the default folders of Hydra and Lightning apart for jobs that start together.

It also helps to stop Lightning, and gives Lightning a progress bar that shows in a log.

Python runs this at its start, since the preloaded library puts this folder on PYTHONPATH. It imports nothing that the
job would not, and changes a module only when the job imports it.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

HERE = os.path.dirname(__file__)
# The supervisor writes the path of the checkpoint to resume from into this file.
CHECKPOINT_FILE = os.path.join(HERE, "checkpoint")


def claim(folder: str) -> bool:
    """Creates `folder`, and returns False if it exists. Only one of several jobs can succeed, even on NFS."""
    try:
        os.makedirs(folder)
    except FileExistsError:
        return False
    except OSError:
        pass  # The framework will meet the same error, and knows how to report it.
    return True


def separate_hydra_folder(config: "Any", section: str) -> None:
    """Adds the job's id to a folder that is named by the clock, if that name is taken."""
    from omegaconf import OmegaConf, read_write

    folder = str(config.hydra[section].dir)
    times = OmegaConf.get_cache(config).get("now", {})
    is_timed = any(
        str(text) in folder and any(code in str(pattern) for code in ("%M", "%S", "%T", "%X", "%s"))
        for pattern, text in times.items()
    )
    # The ranks of one job could not tell each other's claim from another job's, so they always add the id.
    has_ranks = os.environ.get("WORLD_SIZE", os.environ.get("SLURM_NTASKS", "1")) != "1"
    if is_timed and (has_ranks or not claim(folder)):
        with read_write(config.hydra[section]):
            config.hydra[section].dir = f"{folder.rstrip('/')}-job{os.environ.get('TRAINYARD_JOB_ID', '')}"


def patch_hydra_callbacks(module: "Any") -> None:
    def patch(event: str, section: str) -> None:
        original = getattr(module.Callbacks, event)

        def on_start(self: "Any", config: "Any", **rest: "Any") -> None:
            separate_hydra_folder(config, section)
            original(self, config, **rest)

        setattr(module.Callbacks, event, on_start)

    patch("on_run_start", "run")
    patch("on_multirun_start", "sweep")


def patch_hydra_parser(module: "Any") -> None:
    """Quotes the checkpoint's path, since Hydra takes the `=` of `epoch=1-step=10.ckpt` for syntax."""
    if not os.path.exists(CHECKPOINT_FILE):
        return
    with open(CHECKPOINT_FILE, encoding="utf-8") as file:
        checkpoint = file.read()
    original = module.OverridesParser.parse_overrides

    def quote(override: str) -> str:
        key, _, value = override.partition("=")
        escaped = value.replace("'", "\\'")
        return f"{key}='{escaped}'" if value.startswith(checkpoint) else override

    def parse_overrides(self: "Any", overrides: "Sequence[str]") -> "Any":
        return original(self, [quote(override) for override in overrides])

    module.OverridesParser.parse_overrides = parse_overrides


claimed_versions: "set[str]" = set()


def claim_version(root: str, first_free: int) -> int:
    """Claims a `version_N` at once. Lightning picks a free one some time before it creates the folder."""
    # Two loggers of one run share a version, as long as neither has written.
    previous = os.path.join(root, f"version_{first_free - 1}")
    if previous in claimed_versions and os.path.isdir(previous) and not os.listdir(previous):
        return first_free - 1
    version = first_free
    while not claim(os.path.join(root, f"version_{version}")):
        version += 1
    claimed_versions.add(os.path.join(root, f"version_{version}"))
    return version


def patch_lightning_logger(module: "Any") -> None:
    logger = module.CSVLogger if module.__name__.endswith("csv_logs") else module.TensorBoardLogger
    original = logger._get_next_version

    def next_version(self: "Any") -> int:
        first_free: int = original(self)
        # Lightning before 1.9 has no such attribute.
        root = os.path.join(self._root_dir, self.name) if hasattr(self, "_root_dir") else self.root_dir
        root = os.path.expanduser(os.path.expandvars(root))
        is_first_rank = all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "SLURM_PROCID"))
        return claim_version(root, first_free) if is_first_rank and "://" not in root else first_free

    logger._get_next_version = next_version


def patch_lightning_launcher(module: "Any") -> None:
    """Tells the supervisor that the first rank passes TERM on to the others. Under Fabric, it does not."""
    original = module._SubprocessScriptLauncher._call_children_scripts

    def start_ranks(self: "Any") -> None:
        os.environ["TRAINYARD_FIRST_RANK_FORWARDS"] = "1"
        original(self)

    if hasattr(module._SubprocessScriptLauncher, "kill"):
        module._SubprocessScriptLauncher._call_children_scripts = start_ranks


class PlainBars:
    """Draws tqdm bars for Lightning's rich bar, which shows nothing until the end where there is no terminal.

    The methods are named after the hooks that they follow. A bar is drawn once a second, and at the end of each pass.
    """

    def __init__(self) -> None:
        self.training: Any = None
        self.validation: Any = None
        self.counts_all_steps = False

    @staticmethod
    def open(label: str, done: int, total: float, **options: "Any") -> "Any":
        from tqdm import tqdm  # type: ignore[import-untyped]

        known_total = None if total == float("inf") else total
        return tqdm(desc=label, initial=done, total=known_total, mininterval=1, miniters=1, **options)

    @staticmethod
    def figures(bar: "Any", trainer: "Any") -> str:
        metrics = bar.get_metrics(trainer, trainer.lightning_module)
        numbers = {name: value for name, value in metrics.items() if isinstance(value, (int, float))}
        # `v_num` marks a bar whose epochs count from 0, and these count from 1.
        return ", ".join(f"{name}={value:.5g}" for name, value in numbers.items() if name != "v_num")

    def on_train_batch_end(self, bar: "Any", trainer: "Any") -> None:
        if self.training is None:
            self.counts_all_steps = 0 < trainer.max_steps <= trainer.estimated_stepping_batches
        done = trainer.global_step if self.counts_all_steps else trainer.fit_loop.epoch_loop.batch_idx + 1
        figures = self.figures(bar, trainer)
        if self.training is not None:
            self.training.set_postfix_str(figures, refresh=False)
            self.training.update(done - self.training.n)
            return
        if self.counts_all_steps:
            self.training = self.open("Training", done, trainer.max_steps, postfix=figures)
        else:
            of_all = f"/{trainer.max_epochs}" if (trainer.max_epochs or 0) > 0 else ""
            label = f"Epoch {trainer.current_epoch + 1}{of_all}"
            self.training = self.open(label, done, bar.total_train_batches, postfix=figures)
        # rich's one frame at the end would repeat the last of ours.
        bar.progress.live.transient = True

    def on_validation_batch_end(self, bar: "Any", _: "Any") -> None:
        if self.validation is not None:
            self.validation.update()
        elif self.training is not None:
            self.training.refresh()
            self.validation = self.open("Validation", 1, bar.total_val_batches, leave=False)

    def on_validation_end(self, bar: "Any", trainer: "Any") -> None:
        if self.validation is not None:
            self.validation.close()
            self.validation = None
            self.training.set_postfix_str(self.figures(bar, trainer))

    def on_train_epoch_end(self, bar: "Any", trainer: "Any") -> None:
        if self.training is None:
            return
        self.training.set_postfix_str(self.figures(bar, trainer), refresh=self.counts_all_steps)
        if not self.counts_all_steps:
            self.on_train_end(bar, trainer)

    def on_train_end(self, *_: "Any") -> None:
        for meter in (self.validation, self.training):
            if meter is not None:
                meter.close()
        self.training = self.validation = None

    on_exception = on_train_end


def patch_lightning_rich_bar(module: "Any") -> None:
    from contextlib import suppress
    from functools import wraps

    plain = PlainBars()

    def patch(hook: str) -> None:
        original = getattr(module.RichProgressBar, hook)

        @wraps(original)
        def follow(self: "Any", trainer: "Any", *args: "Any", **kwargs: "Any") -> None:
            original(self, trainer, *args, **kwargs)
            # A bar must never end a training, whatever this version of Lightning lacks.
            with suppress(Exception):
                is_users_choice = "TTY_COMPATIBLE" in os.environ or self._console.is_terminal or self._console.quiet
                if self.is_enabled and not is_users_choice:
                    getattr(plain, hook)(self, trainer)

        setattr(module.RichProgressBar, hook, follow)

    for hook in vars(PlainBars):
        if hook.startswith("on_"):
            patch(hook)


PATCHES: "dict[str, Callable[[Any], None]]" = {
    "hydra._internal.callbacks": patch_hydra_callbacks,
    "hydra.core.override_parser.overrides_parser": patch_hydra_parser,
    "lightning.fabric.loggers.csv_logs": patch_lightning_logger,
    "lightning.fabric.loggers.tensorboard": patch_lightning_logger,
    "lightning.pytorch.callbacks.progress.rich_progress": patch_lightning_rich_bar,
    "lightning.pytorch.loggers.tensorboard": patch_lightning_logger,
    "lightning.pytorch.strategies.launchers.subprocess_script": patch_lightning_launcher,
    "lightning_fabric.loggers.csv_logs": patch_lightning_logger,
    "lightning_fabric.loggers.tensorboard": patch_lightning_logger,
    "pytorch_lightning.callbacks.progress.rich_progress": patch_lightning_rich_bar,
    "pytorch_lightning.loggers.tensorboard": patch_lightning_logger,
    "pytorch_lightning.strategies.launchers.subprocess_script": patch_lightning_launcher,
}


class Patcher:
    """An import finder that lets the others find a module, and patches it once it has run."""

    def find_spec(self, name: str, path: "Sequence[str] | None", target: "Any" = None) -> "ModuleSpec | None":
        if name not in PATCHES:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or not hasattr(spec.loader, "get_filename"):
            return None
        execute = spec.loader.exec_module

        def exec_module(module: "Any") -> None:
            execute(module)
            try:
                if module.__name__ == name:
                    PATCHES[name](module)
            except (AttributeError, ImportError):
                pass  # This version of the framework differs, so it runs unpatched, as it would without the queue.

        spec.loader.exec_module = exec_module
        found: ModuleSpec = spec
        return found


def uninstall() -> None:
    """Takes this folder off the paths, and runs the sitecustomize that this one has shadowed, if there is one."""
    sys.path[:] = [folder for folder in sys.path if folder != HERE]
    rest = [folder for folder in os.environ.pop("PYTHONPATH", HERE).split(":") if folder != HERE]
    if rest:
        os.environ["PYTHONPATH"] = ":".join(rest)
    own = sys.modules.pop(__name__)
    sys.modules["_trainyard_site"] = own
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


if os.path.isdir(os.path.join(HERE, "trainyard_trainers")):
    import trainyard_trainers

    PATCHES.update(trainyard_trainers.PATCHES)
sys.meta_path.insert(0, Patcher())
uninstall()
