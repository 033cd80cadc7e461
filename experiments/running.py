"""From a study file to its folder of results."""

import importlib
import os
import platform
import shutil
from pathlib import Path

from expdesign.collection import worker_count
from expdesign.reporting import Page, versions
from expdesign.studies.study_file import checked, read_toml
from expdesign.support.errors import InputError
from expdesign.support.files import write_whole
from expdesign.support.streams import digest
from experiments import suite
from experiments.lab import Lab

ROOT = suite.FOLDER.parent
#: The folders whose code the results depend on.
_CODE = ("expdesign", "experiments", "examples")


def study_files() -> dict[str, Path]:
    """Every study, by name."""
    return {path.stem: path for path in sorted(suite.FOLDER.glob("*.toml")) if path.stem != "suite"}


def run_study(path: Path, *, root: Path = ROOT, quick: bool = False, jobs: int | None = None) -> Path:
    """Measure one study, and replace its folder under `root`, which is returned."""
    keys = read_toml(path, quick=quick)
    kind_name = keys.pop("kind", "compare")
    if not (suite.FOLDER / "kinds" / f"{kind_name}.py").is_file():
        raise InputError(f"{path}: there is no kind {kind_name!r} in experiments/kinds/")
    kind = importlib.import_module(f"experiments.kinds.{kind_name}")
    settings = checked(kind.Settings, keys, path)
    cache = root / ".runs" / ("quick-tasks" if quick else "tasks") / path.stem
    lab = Lab(seed=settings.seed, cache=_fresh(cache, repr(settings)), jobs=jobs)
    parts = kind.measure(settings, lab)
    facts = {
        "Command": f"python -m experiments {'--quick ' * quick}{path.stem}",
        "Seed": settings.seed,
        "Versions": versions(),
        "Hardware": f"{_processor()}, {worker_count(None)} cores, {platform.system()}",
    }
    parts = [*dict.fromkeys(lab.notes), *parts]
    page = Page(settings.title, settings.description.strip(), parts, assumptions=lab.assumptions, facts=facts)
    return _publish(page, root / (".runs/quick" if quick else "results") / path.stem, lab.cache / "draft")


def _fresh(cache: Path, settings: str) -> Path:
    """The folder in `cache` for these settings, this code, these models and these versions. Others go."""
    sources = [path for name in _CODE for path in sorted((ROOT / name).rglob("*.py"))]
    models = [path for entry in suite.entries().values() for path in entry.files(suite.FOLDER)]
    contents = [path.read_bytes().hex() for path in [*sources, *models]]
    folder = cache / digest(settings, versions(), repr(suite.entries()), *contents)
    for stale in set(cache.glob("*")) - {folder}:
        shutil.rmtree(stale)
    return folder


def _publish(page: Page, folder: Path, draft: Path) -> Path:
    """Write everything into `draft` first, so that a failure leaves the old results in place."""
    shutil.rmtree(draft, ignore_errors=True)
    page.save_tables(draft, latex=False)
    page.save_figures(draft, formats=["png"])
    write_whole(draft / "README.md", page.to_markdown())
    shutil.rmtree(folder, ignore_errors=True)
    os.renames(draft, folder)
    return folder


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
