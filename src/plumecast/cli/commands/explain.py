"""Divide the mean forecast into a baseline, the calendar and the effect of each known column."""

from dataclasses import dataclass

from plumecast.cli.data_options import parse_time
from plumecast.cli.forecast_options import RESULTS_TITLE
from plumecast.cli.future_options import FUTURE_TITLE, FutureOptions
from plumecast.cli.optional_model_options import OptionalModelOptions
from plumecast.cli.options import group, option, parse_count
from plumecast.cli.output import write_figure, write_tables
from plumecast.cli.paths import STREAM, HTMLOutput, ImageOutput, TableOutput
from plumecast.errors import InputError

TABLES = ("totals", "references", "importance", "elasticities")


@dataclass(frozen=True)
class ResultOptions:
    output: TableOutput = option("the components", "-o", "--output", default=STREAM, metavar="FILE")
    split_calendar: bool = option("give season and special_days for calendar", default=False)
    totals: TableOutput | None = option("the components' sums, by series", metavar="FILE")
    references: TableOutput | None = option("the reference values, by series", metavar="FILE")
    importance: TableOutput | None = option("each component's mean size", metavar="FILE")
    elasticities: TableOutput | None = option("the response to each column", metavar="FILE")
    plot: ImageOutput | None = option("a chart of the components", metavar="FILE")
    report: HTMLOutput | None = option("an HTML page with all of these", metavar="FILE")
    series: list[str] | None = option("the series that a plot or report shows", metavar="ID")


@dataclass(frozen=True)
class Options(OptionalModelOptions):
    horizon: int | None = option("how many steps; required without a MODEL", metavar="N")
    gap: int | None = option("steps to skip; by default the fitted gap", metavar="N")
    origin: str | None = option("the last time whose values may be used", metavar="TIME")
    reference: list[str] | None = option(
        "the values that effects are measured from; by default the usual ones", metavar="COL=VALUE"
    )
    samples: int = option("paths; by default 200", default=200, type=parse_count, metavar="N")
    results: ResultOptions = group(RESULTS_TITLE)
    times: FutureOptions = group(FUTURE_TITLE)


def run(options: Options) -> None:
    from plumecast.report import write_explanation_report

    if options.model is None and (options.horizon is None or options.origin):
        raise InputError("Without a MODEL, give --horizon and no --origin.")
    for text in options.reference or []:
        if "=" not in text:
            raise InputError(f"--reference takes COL=VALUE: got {text!r}.")
    forecaster, frame = options.load_model_and_frame(options.horizon or 1, options.gap or 0)
    known, results = forecaster.summary.known, options.results
    explanation = forecaster.explain(
        frame,
        samples=options.samples,
        seed=options.seed,
        horizon=options.horizon,
        gap=options.gap,
        origin=parse_time(options.origin, frame),
        reference=dict(text.split("=", 1) for text in options.reference or []),
        **options.times.read_for_file(frame, options.source, known, bool(options.origin)),
    )
    options.console.print_note(explanation.importance.to_string(index=False, float_format="%.3g"))
    if results.plot:
        write_figure(explanation.plot(results.series), results.plot)
    if results.report:
        title = f"Explanation of the forecast of {options.source.display_name}"
        write_explanation_report(results.report, explanation, series=results.series, title=title)
    tables = {path: getattr(explanation, name) for name in TABLES if (path := vars(results)[name])}
    write_tables({results.output: explanation.to_frame(results.split_calendar)} | tables)
