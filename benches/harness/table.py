"""Prints results as Markdown tables, ready for docs/performance.md."""

from collections.abc import Sequence

from .windows import Rates, Statistic

RATES_HEADER = ["events per CPU-second", "events per second", "peak MB", "broker ns per event", "warnings"]


def format_with_spread(statistic: Statistic) -> str:
    return f"{float(f'{statistic.median:.3g}'):,.0f} ({statistic.spread:.0%})"


def format_rates(rates: Rates) -> list[str]:
    return [
        format_with_spread(rates.per_cpu_second),
        format_with_spread(rates.per_second),
        f"{rates.peak_rss_bytes / 1e6:.0f}",
        f"{rates.broker_nanos_per_event.median:,.0f}",
        "; ".join(rates.list_warnings()),
    ]


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if not rows:
        return
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for line in lines:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)) + " |", flush=True)
