"""Writes the findings as one HTML file, without scripts and without anything from outside."""

import datetime
from pathlib import Path
from typing import Any

import jinja2

import tfrl
from tfrl.errors import UsageError
from tfrl.estimators.result import DESCRIPTIONS
from tfrl.files import PathLike, write_text
from tfrl.origins import origin_of
from tfrl.review import charts, panels, repeating, wording
from tfrl.review.findings import Findings
from tfrl.review.progress import Show
from tfrl.review.traces import trace_charts


def report_path(run_dir: PathLike, out: PathLike | None) -> Path:
    path = Path(run_dir, "report.html") if out is None else Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"A report's file name must end in .html, got {path}.")
    return path.expanduser()


def write_page(findings: Findings, out: Path, show: Show) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tfrl.review"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": wording.number, "joined": wording.joined}
    templates.filters |= {"count": "{:,}".format, "percent": wording.percent}
    templates.globals |= {
        "span": wording.span,
        "within": wording.within,
        "Scale": panels.Scale,
        "methods": DESCRIPTIONS,
    }
    page = templates.get_template("report.html").render(_contents(findings, show))
    write_text(out, page.encode(errors="replace").decode())


def _contents(findings: Findings, show: Show) -> dict[str, Any]:
    record = origin_of(findings.agent)
    folder = Path(record["directory"])
    weights = repeating.policy_file(folder, record["policy"])
    sections = {
        "measures": lambda: list(panels.measures(findings)),
        "learning": lambda: panels.learning(findings, weights["step"]),
        "traces": lambda: trace_charts(findings),
        "action_shares": lambda: list(panels.action_shares(findings)),
        "responses": lambda: {k: [*panels.responses(x)] for k, x in findings.explanations.items()},
        "stress": lambda: findings.robustness and list(panels.stress_columns(findings.robustness)),
    }
    contents: dict[str, Any] = {}
    for name, make in sections.items():
        show("Drawing", len(contents) / len(sections))
        contents[name] = make()
    return contents | {
        "findings": findings,
        "record": record,
        "name": folder.name,
        "weights": weights,
        "trained": {name: panels.trained_ranges(findings, name) for name in findings.explanations},
        "results": wording.results(findings),
        "cautions": list(wording.cautions(findings)),
        "train_command": repeating.train_command(record, type(findings.agent.config)),
        "report_command": repeating.report_command(record, findings.given),
        "settings": repeating.all_settings(record),
        "changes": repeating.changes(record),
        "datasets": repeating.datasets(record),
        "colours": {"policy": charts.POLICY, "baseline": charts.BASELINE, "limit": charts.LIMIT},
        "made": f"{datetime.date.today().isoformat()} with tfrl {tfrl.__version__}",
    }
