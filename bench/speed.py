"""Reproduces the figures of docs/performance.md, and runs the peers that are installed.

Each part's figures are merged into the results file. All of that is then printed as Markdown.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

from lib.chart import draw_chart
from lib.parts import Parts
from lib.programs import FailedError, Json, SkippedError
from lib.tables import as_markdown

ROOT = Path(__file__).resolve().parent.parent
PARTS = {
    "single": "prefill and decode of one sequence, for each of --weights",
    "load": "output under each of --loads",
    "steps": "the time of a decode step for each of --sequences",
    "schema": "output without and with --schema on every request",
    "startup": "time to ready and host memory, with an int8 checkpoint in the page cache",
    "attention": "how fast decode attention reads a cache of --context tokens",
    "heads": "prefill and decode attention for each size of head and kind of scores",
    "layer": "a layer's GEMMs for each form of weights and each of --rows",
    "deterministic": "output without and with that flag",
    "cpu": "the real model at 8 bits on the CPU, in turns with llama.cpp",
    "llama.cpp": "a peer for single",
    "transformers": "a peer for single",
    "openai": "a peer for load: the server at --openai-url",
}
WEIGHTS = ["int8", "fp8", "int4", "bfloat16"]
# Kernels and graphs change most just past the powers of two.
SEQUENCES = "1,2,4,8,9,16,17,32,33,64,65,128,129,192,256,257,384,512,513,768,1024"


def counts(length: int | None = None) -> Callable[[str], list[int]]:
    def parse(text: str) -> list[int]:
        words = text.split(",")
        if not all(w.isdecimal() and int(w) > 0 for w in words) or length not in (None, len(words)):
            raise argparse.ArgumentTypeError(f"{text} is not {length or 'some'} counts with commas")
        return [int(word) for word in words]

    return parse


def count(text: str) -> int:
    return counts(1)(text)[0]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:14}{job}" for name, job in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )

    def add(flag: str, kind: Callable[[str], object], default: object, meaning: str) -> None:
        shown = "" if default is None else " [%(default)s]"
        parser.add_argument(flag, type=kind, default=default, help=meaning + shown)

    parser.add_argument("parts", nargs="*", metavar="PART", help="[all]")
    parser.add_argument("--report", action="store_true", help="measure nothing")
    add("--results", Path, ROOT / "build/speed.json", "the file of figures")
    add("--chart", Path, None, "an SVG file to draw")
    add("--weft", Path, ROOT / "build/bin/weft", "the program")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="[cuda]")
    add("--model", Path, ROOT / "bench/llama-3.1-8b", "a folder with a Llama's config.json")
    add("--scratch", Path, None, "for checkpoints: 9 GB for startup, and 30 GB for llama.cpp")
    add("--repeats", count, 5, "timed runs, of which the median counts")
    parser.add_argument("--weights", nargs="+", choices=WEIGHTS, default=WEIGHTS, help="[all]")
    add("--input-len", count, 4096, "tokens of a prefill")
    add("--output-len", count, 128, "tokens of an answer")
    # An H100's FP8 cache holds 480 whole requests of 2,000 tokens.
    loads = [[128, 128, 4096], [1000, 1000, 940]]
    parser.add_argument(
        "--loads", nargs="+", type=counts(3), default=loads, help=f"each IN,OUT,PROMPTS {loads}"
    )
    parser.add_argument(
        "--load-weights",
        nargs="+",
        choices=WEIGHTS,
        default=["fp8", "int8"],
        help="steps and schema take the last [fp8 int8]",
    )
    add("--max-num-seqs", count, None, "of load and steps [the server's default]")
    add("--sequences", counts(), SEQUENCES, "of steps")
    add("--step-lengths", counts(2), "64,48", "IN,OUT of steps")
    add("--schema", Path, ROOT / "bench/schema.json", "of schema")
    add("--schema-load", counts(3), "32,256,256", "IN,OUT,SEQUENCES of schema")
    add("--starts", count, 2, "of startup; the last counts")
    add("--context", count, 32_000, "of attention")
    add("--heads-decode", counts(2), "32,1000", "SEQUENCES,CONTEXT of heads")
    add("--rows", counts(), "1,8,16,32,64,128,512,4096", "of layer")
    loads = [[128, 128, 1024], [1000, 250, 256]]
    parser.add_argument(
        "--deterministic-loads", nargs="+", type=counts(3), default=loads, help=f"likewise {loads}"
    )
    add("--deterministic-seqs", count, 256, "that run at once in that part")
    add("--kernel-duration", float, 0.02, "seconds for each timing of attention, heads and layer")
    add("--real-model", str, "HuggingFaceTB/SmolLM2-135M-Instruct", "of cpu: a name or a folder")
    add("--threads", counts(), "1,2", "of cpu")
    add("--cpu-lengths", counts(2), "512,128", "IN,OUT of cpu")
    add("--rounds", count, 3, "of cpu and schema")
    add("--llama-cpp", Path, None, "the folder of llama-bench and llama-quantize [PATH]")
    add("--python", str, sys.executable, "one that has transformers")
    parser.add_argument("--no-compile", dest="compile", action="store_false", help="transformers")
    add("--openai-url", str, None, "a running server with the same model and formats")

    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {', '.join(sorted(unknown))}; there are {', '.join(PARTS)}")
    if min(options.output_len, options.step_lengths[1], options.cpu_lengths[1]) < 2:
        parser.error("an answer needs two tokens for the time between them")
    options.parts = [] if options.report else [p for p in PARTS if p in (options.parts or PARTS)]
    if options.parts and not options.weft.is_file():
        parser.error(f"{options.weft} is missing; scripts/build makes it")
    return options


def merge(results: Json, name: str, found: Json) -> None:
    """Earlier figures of the part stay if they were measured alike, unless the new one is None."""
    earlier = results.get(name, {})
    if all(earlier.get(key) == found[key] for key in ("device", "settings")):
        found["figures"] = earlier["figures"] | found["figures"]
    found["figures"] = {key: value for key, value in found["figures"].items() if value is not None}
    results[name] = found


def main() -> int:
    options = parse_options()
    try:
        results = json.loads(options.results.read_text()) if options.results.exists() else {}
    except (OSError, ValueError) as error:
        print(f"error: {options.results}: {error}", file=sys.stderr)
        return 1
    options.results.parent.mkdir(parents=True, exist_ok=True)
    parts, skipped, failed = Parts(options), [], []
    try:
        for name in options.parts:
            started = time.monotonic()
            try:
                merge(results, name, parts.measure(name))
                options.results.write_text(json.dumps(results, indent=1) + "\n")
                print(f"{name} took {time.monotonic() - started:.1f} s", file=sys.stderr)
            except SkippedError as reason:
                skipped.append(f"Skipped {name}: {reason}.")
            except (FailedError, OSError, json.JSONDecodeError) as error:
                print(f"error: {name}: {error}", file=sys.stderr)
                failed.append(name)
    finally:
        parts.close()

    print("\n\n".join([*as_markdown(results), *skipped]))
    if options.chart:
        options.chart.write_text(draw_chart(results))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
