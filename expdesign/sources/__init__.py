"""Where problems and data come from: files, arrays, Gymnasium, functions and built-in problems."""

from expdesign.sources.arrays import from_arrays
from expdesign.sources.environments import from_gymnasium
from expdesign.sources.functions import from_function
from expdesign.sources.loading import (
    PROBLEMS,
    Loaded,
    from_episodes,
    load,
    load_with_data,
    read_model,
    source_files,
)
from expdesign.sources.logs import read_log, write_log
from expdesign.sources.pairs import read_labels
from expdesign.sources.plans import read_plan, read_policy, write_plan
from expdesign.support.options import SourceOptions

__all__ = [
    "PROBLEMS",
    "Loaded",
    "SourceOptions",
    "from_arrays",
    "from_episodes",
    "from_function",
    "from_gymnasium",
    "load",
    "load_with_data",
    "read_labels",
    "read_log",
    "read_model",
    "read_plan",
    "read_policy",
    "source_files",
    "write_log",
    "write_plan",
]
