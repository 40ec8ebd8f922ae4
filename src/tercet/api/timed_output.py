"""Writing what `search` and `events` found: a table, and clips."""

import re
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tercet.api.arguments import PathLike, new_file
from tercet.errors import MediaError, TercetError
from tercet.index import tables
from tercet.index.opened import Index
from tercet.index.rows import Rows
from tercet.index.tables import Entry
from tercet.media.saving import save_sound, save_video
from tercet.runtime.console import progress, say
from tercet.runtime.outputs import Output, place_of

_MOST_CLIPS = 10_000


class TableFile:
    """Made before the work, so that a refusal costs no time. Without `out`, it writes nothing."""

    def __init__(self, index: Index, out: PathLike | None, form: str | None, *job: Path | str) -> None:
        if out is None and form is not None:
            raise TercetError("--format needs --out, the file to write.")
        self._index, self._path = index, None if out is None else new_file(out)
        if self._path:
            self._form = tables.format_of(self._path, form)
            self._job = [place_of(each, self._path) for each in (index.path, self._form, *job)]
            if not (self._form == "audacity" and self._path.is_dir()):
                Output(self._path, self._job).checked()

    def write(self, entries: Sequence[Entry], rows: Rows) -> str | None:
        """Gives the place that was written."""
        if (path := self._path) is None:
            return None
        if self._form == "csv":
            texts = {path: tables.csv_table(entries)}
        elif not rows.end.any():
            raise TercetError(f"Pictures have no times, which the {self._form} format needs. Give --format csv.")
        elif self._form == "raven":
            texts = {path: tables.raven_table(entries, rows, self._index.needed_root(rows))}
        elif len(rows.names) == 1 and not path.is_dir():
            texts = {path: "".join(tables.audacity_labels(entries).values())}
        else:
            path = path.with_suffix("") if path.suffix.lower() == ".txt" else path
            path.mkdir(exist_ok=True)
            # A recording that had labels from this job before, and has none now, must not keep them.
            texts = {old: "" for old in path.rglob("*.txt") if not Output(old, self._job).objection}
            texts |= {path / name: text for name, text in tables.audacity_labels(entries).items()}
        for output in [Output(new_file(each), self._job).checked() for each in texts]:
            output.write_text(texts[output.path])
        return str(path)


def _plain(name: str) -> str:
    """What every file system takes as a name."""
    return re.sub(r"[^\w.-]+", "_", name).strip("._")[-60:] or "_"


def cut_clips(index: Index, rows: Rows, events: Sequence[Entry], folder: PathLike) -> list[str | None]:
    """A folder for each label. Gives each event's clip, or None if its file has changed or cannot be read."""
    if len(events) > _MOST_CLIPS:
        raise TercetError(f"That would be {len(events)} clips, past the limit of {_MOST_CLIPS}. Give --top.")
    root = index.needed_root(rows)
    files = rows.files_with([event["path"] for event in events], rows.names)
    items = index.items(rows, [rows.of_file(file or 0).start for file in files])
    clips: list[str | None] = []
    with progress("Cutting clips", len(events)) as bar:
        for event, item in zip(events, items, strict=True):
            bar.advance()
            try:
                if item is None:
                    raise MediaError("it has changed or gone since it was embedded")
                source, start, end = root / item.path, event["start"], event["end"]
                if item.info.still:
                    ending, save = source.suffix, partial(shutil.copyfile, source)
                else:
                    ending = f"_{start:.2f}-{end:.2f}" + (".mp4" if item.info.width else ".wav")
                    save = partial(save_video if item.info.width else save_sound, source, item.info, start, end)
                name = f"{_plain(item.path.rpartition('.')[0])}_{item.fingerprint & 0xFFFFFF:06x}{ending}"
                output = Output(new_file(Path(folder) / _plain(event["label"]) / name), "clip", name).checked()
                if not output.path.exists():
                    with output.writing() as scratch:
                        save(scratch)
                clips.append(str(output.path))
            except MediaError as error:
                say(f"No clip of {event['path']}: {error}.")
                clips.append(None)
    return clips
