"""The results as Markdown."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .programs import Json


@dataclass(frozen=True)
class Row:
    """Tokens per second, by who reached them."""

    task: str
    weft: dict[str, float]
    peers: dict[str, float]


def figures(results: Json, part: str) -> Json:
    found: Json = results.get(part, {}).get("figures", {})
    return found


def by_count(found: Json) -> list[tuple[int, float]]:
    return sorted((int(count), value) for count, value in found.items())


def headline(results: Json) -> Iterator[Row]:
    if single := figures(results, "single"):
        settings = results["single"]["settings"]
        peers = [
            peer
            for peer in ("llama.cpp", "transformers")
            if peer in results and settings.items() <= results[peer]["settings"].items()
        ]
        for key, task in {
            "prefill": f"Prefill of {settings['input_len']:,}",
            "decode": "One sequence decoding",
            "decode_after_prefill": "The same, after that prefill",
        }.items():
            theirs = {
                f"{peer} {form}": rates[key]
                for peer in peers
                for form, rates in figures(results, peer).items()
            }
            yield Row(task, {form: rates[key] for form, rates in single.items()}, theirs)
    loads, peer_loads = figures(results, "load"), figures(results, "openai")
    for load in dict.fromkeys(load for rates in loads.values() for load in rates):
        yield Row(
            f"Output of {load}",
            {form: rates[load] for form, rates in loads.items() if load in rates},
            {results["openai"]["device"]: peer_loads[load]} if load in peer_loads else {},
        )


def largest_jump(steps: Json) -> tuple[int, float] | None:
    """The count after which one more sequence adds the largest share to a step, and that share."""
    times = dict(by_count(steps))
    jumps = [(n, times[n + 1] / times[n] - 1) for n in times if n + 1 in times]
    return max(jumps, key=lambda jump: jump[1], default=None)


def table(head: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    def line(cells: Iterable[object]) -> str:
        return "| " + " | ".join(map(str, cells)) + " |"

    columns = list(head)
    return "\n".join([line(columns), "|" + "---|" * len(columns), *map(line, rows)])


def headline_table(results: Json) -> Iterator[str]:
    if rows := list(headline(results)):
        forms = list(dict.fromkeys(form for row in rows for form in row.weft))
        yield table(
            ["Tokens per second", *forms, "Peers"],
            (
                [
                    row.task,
                    *(f"{row.weft[form]:,.0f}" if form in row.weft else "" for form in forms),
                    "; ".join(f"{peer} {rate:,.0f}" for peer, rate in row.peers.items()),
                ]
                for row in rows
            ),
        )


def steps_table(steps: Json) -> Iterator[str]:
    times = by_count(steps)
    yield table(
        ["Sequences", *(f"{count:,}" for count, _ in times)],
        [["Step, in ms", *(f"{ms:.1f}" for _, ms in times)]],
    )
    if jump := largest_jump(steps):
        count, share = jump
        yield f"Among these, one more sequence adds at most {share:.0%} to a step, after {count}."


def schema_table(sides: Json) -> Iterator[str]:
    yield table(
        ["Schema", "Output tokens per second", "Between tokens, in ms"],
        (
            [side, f"{run['output_throughput']:,.0f}", f"{run['median_itl_ms']:.2f}"]
            for side, run in sides.items()
        ),
    )
    cost = 1 - sides["with"]["output_throughput"] / sides["without"]["output_throughput"]
    yield f"A schema on every request costs {cost:.1%} of the throughput."


def startup_table(start: Json) -> Iterator[str]:
    yield table(
        ["Ready after", "Host memory of the rank", "Of the front-end"],
        [
            [
                f"{start['ready_seconds']:.1f} s",
                *(f"{start[key] / 1e9:.2f} GB" for key in ("rank_bytes", "front_end_bytes")),
            ]
        ],
    )


def attention_table(caches: Json) -> Iterator[str]:
    yield table(
        ["Cache", "Sequences", "TB/s", "Of the memory's bandwidth"],
        (
            [cache, count, f"{read['bytes_per_s'] / 1e12:.2f}", f"{read['share']:.0%}"]
            for cache, reads in caches.items()
            for count, read in reads.items()
        ),
    )


def heads_table(shapes: Json) -> Iterator[str]:
    def cell(rates: list[float]) -> str:
        return ", ".join(f"{rate / 1e12:.{2 if rate < 1e13 else 0}f}" for rate in rates)

    yield table(
        ["Query / KV heads", *next(iter(shapes.values()))],
        ([shape, *map(cell, columns.values())] for shape, columns in shapes.items()),
    )


def layer_table(forms: Json) -> Iterator[str]:
    yield table(
        ["µs for so many rows", *(f"{rows:,}" for rows, _ in by_count(next(iter(forms.values()))))],
        ([form, *(f"{us:,.0f}" for _, us in by_count(times))] for form, times in forms.items()),
    )


def deterministic_table(sides: Json) -> Iterator[str]:
    rates = [(task, rate, sides["with"][task]) for task, rate in sides["without"].items()]
    yield table(
        ["Output tokens per second", "Without", "`--deterministic`", "Cost"],
        ([task, f"{a:,.0f}", f"{b:,.0f}", f"{1 - b / a:.1%}"] for task, a, b in rates),
    )


def cpu_table(runs: Json) -> Iterator[str]:
    yield table(
        ["Threads", "Tokens per second", "Weft", "llama.cpp", "Ratio"],
        (
            [threads, phase, f"{ours:,.1f}", f"{theirs:,.1f}", f"{ours / theirs:.2f}"]
            for threads, phases in runs.items()
            for phase, (ours, theirs) in phases.items()
        ),
    )


def as_markdown(results: Json) -> Iterator[str]:
    """Its paragraphs."""
    yield from headline_table(results)
    for part, write in {
        "steps": steps_table,
        "schema": schema_table,
        "startup": startup_table,
        "attention": attention_table,
        "heads": heads_table,
        "layer": layer_table,
        "deterministic": deterministic_table,
        "cpu": cpu_table,
    }.items():
        if found := figures(results, part):
            yield from write(found)
    yield table(
        ["Part", "Ran on", "With"],
        (
            [part, run["device"], ", ".join(f"{k} {v}" for k, v in run["settings"].items())]
            for part, run in results.items()
        ),
    )
