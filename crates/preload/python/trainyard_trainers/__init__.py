"""Has an unchanged script save when it is stopped, and resume from its checkpoint.

Every Python process of a job with a `trainer` imports this file. So the module for a framework is imported only with
that framework.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The variables as the process was given them. Libraries set others as they are imported.
STARTING_ENVIRONMENT = dict(os.environ)


def lazily(module: str, function: str) -> "Callable[[Any], None]":
    return lambda target: getattr(__import__(f"{__name__}.{module}", fromlist=[function]), function)(target)


PATCHES = {
    "lightning.pytorch.trainer.trainer": lazily("lightning", "patch"),
    "pytorch_lightning.trainer.trainer": lazily("lightning", "patch"),
    "transformers.trainer": lazily("hugging_face", "patch"),
    "ultralytics.engine.model": lazily("ultralytics", "patch_model"),
    "ultralytics.engine.trainer": lazily("ultralytics", "patch_trainer"),
}

if any(script.endswith("train_network.py") for script in getattr(sys, "argv", [])[:1]):
    from .sd_scripts import watch_for_training

    watch_for_training()
