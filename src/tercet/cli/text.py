"""Results as a person reads them."""

import heapq
import shlex
from collections.abc import Sequence
from typing import Any

Result = dict[str, Any]

_LISTED = 40
_SIDES = {"video": "picture", "audio": "sound"}


def _table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header. Cells are plain text, and are never cut to fit the terminal."""
    from rich.console import Console  # `tercet --help` does not wait for it
    from rich.table import Table

    table = Table(*rows[0], box=None, padding=(0, 0, 0, 2))
    for row in rows[1:]:
        table.add_row(*row)
    console = Console(width=10_000, color_system=None, markup=False, emoji=False)
    with console.capture() as captured:
        console.print(table)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _range(pair: Sequence[float], sign: str = "") -> str:
    return f"{pair[0]:{sign}.1f} to {pair[1]:{sign}.1f}"


def check(result: Result) -> str:
    flagged = [file for file in result["files"] if not file["usable"] or file["status"] == "partial"]
    lines = [f"{file['path']}: {file['status']}, {file['cause']}" for file in flagged]
    noted: dict[str, list[str]] = {}
    for file in (file for file in result["files"] if file["note"]):
        noted.setdefault(file["note"], []).append(file["path"])
    for note, (path, *others) in noted.items():
        lines.append(f"{path} and {len(others)} more: {note}" if others else f"{path}: {note}")
    counts = ", ".join(f"{count} {status}" for status, count in result["counts"].items())
    lines.append(f"{len(result['files'])} files: {counts}. {result['recipe']} can use {result['usable']}.")
    if (pairs := result.get("duplicates")) is not None:
        lines += ["{path} and {other} have {cause}".format(**pair) for pair in pairs]
        lines.append(f"{len(pairs)} {'pair' if len(pairs) == 1 else 'pairs'} of duplicates.")
    return "\n".join(lines)


def pack(result: Result) -> str:
    from tercet.runtime.console import size_text

    rows = [[size_text(entry["bytes"]), entry["data"], entry["folder"]] for entry in result["packs"]]
    if not rows:
        return "No packs."
    return ("Deleted:\n" if result["cleared"] else "") + _table([["size", "data", "pack"], *rows])


def cache(result: Result) -> str:
    from tercet.runtime.console import size_text

    total, limit = size_text(result["bytes"]), size_text(result["limit"])
    rows = [[each["kind"], str(each["entries"]), size_text(each["bytes"])] for each in result["kinds"]]
    table = [_table([["kind", "entries", "size"], *rows])] if rows else []
    if result["cleared"]:
        return "\n".join([*table, f"Deleted {total} from {result['folder']}."])
    return "\n".join([*table, f"{result['folder']} holds {total}. It keeps to {limit}, beside what is in use."])


def pretrain(result: Result) -> str:
    verdict = result["verdict"]
    rows = [
        [s["name"], f"{s['trained']:.1f}", f"{s['untrained']:.1f}", _range(s["gain_interval"], "+"), s["outcome"]]
        for s in verdict["scores"]
    ]
    table = [_table([["held-out score (%)", "now", "at the start", "gain", ""], *rows])] if rows else []
    page = "; open its report.html to see more" if result["report"] else ""
    return "\n".join([verdict["summary"], *table, f"The run is in {result['run']}{page}."])


def _comparison(result: Result) -> str:
    rows, warnings = [], []
    for each in result["models"]:
        name, value = next(iter(each["metrics"].items()))
        seconds = each.get("seconds_per_file")
        time = "" if seconds is None else f"{1000 * seconds:.0f}"
        rows.append([each["model"], each["modality"], f"{value:.1f}", _range(each["ci95"]), str(each["items"]), time])
        warnings += each["warnings"]
    header = ["model", "on", f"{result['protocol']} {name} (%)", "95% interval", "test items", "ms a file"]
    return "\n".join([_table([header, *rows]), *dict.fromkeys(warnings)])


def evaluate(result: Result) -> str:
    if "models" in result:
        return _comparison(result)
    untrained = result["untrained_metrics"]
    rows = [
        [name, f"{value:.1f}", _range(result["intervals"][name]), f"{untrained[name]:.1f}" if name in untrained else ""]
        for name, value in result["metrics"].items()
    ]
    splits = f", mean of {len(result['splits'])} splits" if len(result.get("splits", ())) > 1 else ""
    lines = [
        "{protocol} on {modality}: {items} test items, {skipped} skipped".format(**result) + splits,
        _table([["score (%)", "trained", "95% interval", "untrained" if untrained else ""], *rows]),
    ]
    if result.get("start_top1") is not None:
        lines.append(f"The model that it started from gets {result['start_top1']:.1f}.")
    if result.get("chosen"):
        lines.append("Chosen on held-out training files: " + ", ".join(f"{value:g}" for value in result["chosen"]))
    if result.get("run"):
        lines.append(f"The model that it trained is in {result['run']}.")
    return "\n".join([*lines, *result["warnings"]])


def demo(result: Result) -> str:
    rows = [
        [modality, f"{score['top1']:.1f}", _range(score["ci95"]), f"{score['untrained_top1']:.1f}"]
        for modality, score in result["knn"].items()
        if score["top1"] is not None
    ]
    table = ["k-NN accuracy on the test files:", _table([["%", "trained", "95% interval", "untrained"], *rows])]
    return "\n".join([pretrain(result), *(table if rows else [])])


def embed(result: Result) -> str:
    lines = ["{out} has {rows} rows for {files} files. {embedded} were embedded now, and {skipped} skipped."]
    if result["absent"]:
        lines.append(
            "{absent} of its files were not found in DATA, and keep their rows. --prune drops those that are gone."
        )
    if result["dropped"]:
        lines.append("The rows of {dropped} files were dropped.")
    return "\n".join(lines).format(**result)


def _time(start: float, end: float) -> str:
    return f"{start:.1f} to {end:.1f} s" if end else ""


def _wrote(result: Result) -> list[str]:
    return [f"Wrote {result['out']}."] if result["out"] else []


def search(result: Result) -> str:
    rows = [[f"{row['score']:.3f}", _time(row["start"], row["end"]), row["path"]] for row in result["results"]]
    lines = [_table([["score", "time", "file"], *rows]) if rows else "There is nothing in any other file."]
    if result["not_searched"]:
        lines.append(f"These are of the picture. To search the sound, add --modality {result['not_searched']}.")
    if result["page"]:
        lines.append(f"They play in {result['page']}.")
    return "\n".join([*lines, *_wrote(result)])


def events(result: Result) -> str:
    found = result["events"]
    rows = [[f"{e['score']:.2f}", e["label"], _time(e["start"], e["end"]), e["path"]] for e in found[:_LISTED]]
    lines = [_table([["score", "label", "time", "file"], *rows])] if rows else []
    if len(found) > _LISTED:
        lines.append(f"  and {len(found) - _LISTED} more" + ("" if result["out"] else "; --out writes them all"))
    counts = [[each["label"], *(str(each[key]) for key in ("yes", "no", "events"))] for each in result["labels"]]
    lines.append(_table([["label", "examples", "negatives", f"events in the {_SIDES[result['modality']]}"], *counts]))
    if clips := [event["clip"] for event in found if event.get("clip")]:
        lines.append(f"Cut {len(clips)} clips, such as {clips[0]}.")
    return "\n".join([*lines, *_wrote(result)])


def cluster(result: Result) -> str:
    def place(item: Result) -> list[str]:
        return [_time(item["start"], item["end"]), item["path"]]

    typical = {item["cluster"]: item for item in sorted(result["items"], key=lambda item: -item["pick"])}
    groups = [[str(n), str(size), *place(typical[n])] for n, size in enumerate(result["sizes"]) if size]
    odd = [[f"{i['outlier']:.1f}", *place(i)] for i in heapq.nlargest(5, result["items"], key=lambda i: i["outlier"])]
    repeats = [[*place(d), _time(d["other_start"], d["other_end"]), d["other"]] for d in result["duplicates"][:5]]
    lines = [f"{len(groups)} groups in the {_SIDES[result['modality']]}:"]
    lines.append(_table([["group", "rows", "label first", "file"], *groups[:_LISTED]]))
    lines += ["The farthest from anything else, where 1 is usual:", _table([["outlier", "time", "file"], *odd])]
    lines.append(f"{len(result['duplicates'])} stretches repeat another" + (", such as:" if repeats else "."))
    lines += [_table([["time", "file", "repeats", "of"], *repeats])] if repeats else []
    return "\n".join([*lines, *(_wrote(result) or ["--out writes every row, in the order in which to label."])])


def tag(result: Result) -> str:
    lines = []
    for file in result["files"]:
        by_facet: dict[str, list[str]] = {}
        for entry in file["labels"]:
            by_facet.setdefault(entry["facet"], []).append(f"{entry['label']} {entry['score']:.0%}")
        lines += [file["path"], *(f"  {facet}: {', '.join(labels)}" for facet, labels in sorted(by_facet.items()))]
    return f"Wrote the tags of {len(result['files'])} files to {result['out']}." if result["out"] else "\n".join(lines)


def caption(result: Result) -> str:
    return "\n".join("{path}: {caption}".format(**file) for file in result["files"])


def explain(result: Result) -> str:
    return "\n".join([f"Drew in {result['out']}:", *(f"  {title}" for title in result["titles"])])


def report(result: Result) -> str:
    return f"The report is {result['out']}. It contains {'' if result['media'] else 'no '}footage."


def export(result: Result) -> str:
    gap = max(encoder["difference"] for encoder in result["encoders"].values())
    return "\n".join(
        [f"Exported, and checked to agree with PyTorch within {gap:.0e}:", *(f"  {f}" for f in result["files"])]
    )


def study(result: Result) -> str:
    summary = "{table}\nScored on {scored_on}. Differences are from the baseline row. The tables are in {out}.".format(
        **result
    )
    return "\n".join([summary, *result["warnings"]])


def preview(result: Result) -> str:
    return "Drew {rows} rows of the {views} views that {recipe} makes, in {out}.".format(**result)


def policy(result: Result) -> str:
    rows = [[str(n), *(f"{loss:.3f}" for loss in fold.values())] for n, fold in enumerate(result["losses"], 1)]
    setting = shlex.quote(f"pipelines.fast.fast_auto_augment.policy={result['out']}")
    return (
        _table([["fold", "loss unaugmented", "policies kept", "all tried"], *rows])
        + f"\nWrote {result['sub_policies']} sub-policies to {result['out']}. To train with them, add:\n"
        + f"  --set 'picture.augment=[simclr,fast]' --set {setting}"
    )


def imported(result: Result) -> str:
    return f"Imported the {' and '.join(result['modalities'])} weights into {result['run']}."
