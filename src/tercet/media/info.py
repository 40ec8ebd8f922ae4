"""What a file holds, and what has to be known about it to read it right."""

from collections.abc import Sequence
from typing import Any, NamedTuple

type Range = tuple[float, ...]  # low and high; or empty


class Part(NamedTuple):
    """Bytes of a file that play by themselves, as one of several recordings that were joined."""

    first: int = 0
    end: int = 0  # 0 for the end of the file
    time: float = 0.0  # at which it begins


class Info(NamedTuple):
    """Plans store these as lists, so a new field goes at the end, with a default."""

    status: str  # ok, no_audio, silent, no_video, too_short, partial or unreadable
    cause: str = ""
    duration: float = 0.0  # of what can be read
    width: int = 0  # as a player shows it; 0 without a picture
    height: int = 0
    sound_start: float = 0.0
    sound_end: float = 0.0  # 0 without sound, or when it is silent
    has_track: bool = False  # of sound, even a silent one
    still: bool = False
    note: str = ""  # what is left unread or changed
    # Where the picture and the sound are.
    parts: tuple[tuple[Any, ...], ...] = ()  # each a Part's values, if there are several
    tracks: tuple[int, ...] = ()  # the picture's and the sound's place in a player's order of preference
    past_header: bool = False  # a WAV file has more sound than its header says
    seekable: bool = True
    pages: int = 0  # of a stack of pictures
    # How the sound becomes a model's input.
    mix: tuple[float, ...] = ()  # a weight for each channel, where the usual downmix would lose the sound
    gain: float = 1.0
    ultrasonic: bool = False
    # How values of more than 8 bits become grey levels.
    depth: str = ""  # their type
    own_range: Range = ()
    set_range: Range = ()  # that of the set which it belongs to, which then counts
    fps: float = 0.0  # a video's own frames a second

    @classmethod
    def of(cls, values: Sequence[Any]) -> Info:
        """From JSON, which has lists in place of tuples."""
        hashable: list[Any] = [_tuples(value) if type(value) is list else value for value in values]
        return cls(*hashable)

    def noting(self, *notes: str) -> Info:
        return self._replace(note="; ".join(filter(None, (self.note, *notes))))


UNPROBED = Info("unscanned")


def _tuples(values: list[Any]) -> tuple[Any, ...]:
    return tuple(tuple(value) if type(value) is list else value for value in values)
