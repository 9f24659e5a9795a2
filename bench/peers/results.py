"""What a comparison found, and its tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from peers.contenders import LIBTORCH, PEERS, Measurement

MODES = ["eager", "traced"]
RIVALS = {"eager": LIBTORCH, "traced": PEERS}
CONTENDERS = [*PEERS, "eager", "eager-blas", "traced", "traced-blas"]


@dataclass(frozen=True)
class Result:
    """One workload on one number of threads. tapeflow's contenders are named MODE and MODE-blas."""

    workload: str
    threads: int
    measurements: dict[str, Measurement]
    targets: dict[str, float]

    def ratio(self, contender: str) -> float:
        """How many times as fast one of tapeflow's contenders is as the fastest of its rivals."""
        rivals = RIVALS[contender.removesuffix("-blas")]
        return min(self.measurements[peer].us_per_step for peer in rivals) / self.measurements[contender].us_per_step

    def ratios(self) -> dict[str, float]:
        return {name: self.ratio(name) for name in self.measurements if name not in PEERS}

    def memory_share(self) -> float:
        """tapeflow's peak in its hungrier mode, over that of the leaner libtorch."""
        ours = max(self.measurements[mode].peak_mb for mode in self.targets)
        return ours / min(self.measurements[peer].peak_mb for peer in LIBTORCH)


def second_thread_gains(results: Sequence[Result]) -> dict[str, dict[str, float]]:
    """By workload and mode, how many times as fast two threads are as one, where both were measured."""
    on_one = {result.workload: result.measurements for result in results if result.threads == 1}
    return {
        result.workload: {
            mode: on_one[result.workload][mode].us_per_step / result.measurements[mode].us_per_step
            for mode in result.targets
        }
        for result in results
        if result.threads == 2 and result.workload in on_one
    }


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, rule, *rows])


def microseconds(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def ratio_cells(result: Result, mode: str) -> list[str]:
    ratios = result.ratios()
    cells = [f"{ratios[name]:.2f}" if name in ratios else "" for name in (mode, f"{mode}-blas")]
    return [*cells, f"{result.targets[mode]:.3g}" if mode in result.targets else ""]


def tables(results: Sequence[Result]) -> str:
    ratios, times, memory = [], [], []
    for result in results:
        label = [result.workload, str(result.threads)]
        found = [result.measurements.get(name) for name in CONTENDERS]
        ratios.append(label + [cell for mode in MODES for cell in ratio_cells(result, mode)])
        times.append(label + [microseconds(one.us_per_step) if one else "" for one in found])
        memory.append(label + [f"{one.peak_mb:.0f}" if one else "" for one in found] + [f"{result.memory_share():.0%}"])
    labels = ["Workload", "Threads"]
    ratio_columns = [column for mode in MODES for column in (mode, f"{mode}-blas", "target")]
    sections = {
        "Times the fastest peer": markdown_table(labels + ratio_columns, ratios),
        "Microseconds a step": markdown_table(labels + CONTENDERS, times),
        "Peak resident memory in MB": markdown_table(labels + CONTENDERS + ["tapeflow / libtorch"], memory),
    }
    gains = [
        [workload, *(f"{by_mode[mode]:.2f}" if mode in by_mode else "" for mode in MODES)]
        for workload, by_mode in second_thread_gains(results).items()
    ]
    if gains:
        sections["What a second thread gains"] = markdown_table(["Workload", *MODES], gains)
    return "\n".join(f"### {title}\n\n{table}" for title, table in sections.items())
