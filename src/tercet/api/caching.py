"""`cache`: what Tercet keeps to save time."""

from typing import Any

from tercet.runtime import cache as store


def cache(*, clear: bool = False) -> dict[str, Any]:
    """The size of each kind of entry. `clear` deletes them all. Downloaded models are in Hugging Face's own cache."""
    store.trim()
    kinds: list[dict[str, Any]] = []
    for kind in store.KINDS:
        if entries := store.entries(kind):
            kinds.append({"kind": kind, "entries": len(entries), "bytes": sum(entry.size for entry in entries)})
        if clear:
            store.remove(entries)
    total = sum(each["bytes"] for each in kinds)
    return {"folder": str(store.root()), "bytes": total, "limit": store.limit(), "kinds": kinds, "cleared": clear}
