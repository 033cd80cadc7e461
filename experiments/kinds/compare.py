"""A study without a kind: the comparison that ``expdesign compare FILE.toml`` runs."""

from expdesign.reporting import Chart, Table
from expdesign.studies.study_file import CompareSettings as Settings
from expdesign.studies.study_file import Study
from experiments import suite
from experiments.lab import Lab


def measure(settings: Settings, lab: Lab) -> list[Table | Chart | str]:
    """The comparison's page, with the regrets as its only figures."""
    page = Study(settings, suite.FOLDER).run(overrides={"mapper": lab.as_finished}).page()
    lab.notes.append(page.answer)
    lab.assumptions.extend(page.assumptions)
    return [*page.tables, *(chart for chart in page.charts if chart.name.startswith("regret"))]
