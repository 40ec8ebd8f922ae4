"""Getting a model's files from Hugging Face, and saying why if they cannot be had."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tercet.errors import TercetError, UnavailableError, first_line
from tercet.models.families import family_of
from tercet.models.families.base import Family
from tercet.runtime.console import say
from tercet.runtime.hub import bound_timeouts

# Nothing here can hold code, as a pickle or a .py file would.
_FILES = ["*.json", "*.txt", "*.model", "model.safetensors", "model-*-of-*.safetensors"]


@contextmanager
def fetching(name: str) -> Iterator[None]:
    bound_timeouts()
    try:
        yield
    except TercetError:
        raise
    except Exception as error:  # the hub's client has many kinds
        raise UnavailableError(f"Cannot get {name}: {_explanation(error)}") from error


def _explanation(error: BaseException) -> str:
    from huggingface_hub import errors

    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)

    def has(*kinds: type[BaseException]) -> bool:
        return any(isinstance(each, kinds) for each in chain)

    if has(errors.GatedRepoError):
        return "it is gated. Accept its terms on its page at huggingface.co, and run `hf auth login`."
    if has(errors.RevisionNotFoundError):
        return "it has no such revision. Leave out what follows the @."
    if has(errors.RepositoryNotFoundError, errors.HFValidationError):
        return "there is no such model. Check its spelling; or if it is private, run `hf auth login`."
    if has(errors.RemoteEntryNotFoundError):
        return "it lacks the files of such a model. Check its name."
    for refusal in (each for each in chain if isinstance(each, errors.HfHubHTTPError)):
        status = refusal.response.status_code
        return f"the hub refused it with status {status}. Check its spelling and your access, or try again later."
    if has(errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled, ConnectionError):
        return (
            "it has not been downloaded, and huggingface.co cannot be reached. "
            "Go online once, with HF_HUB_OFFLINE unset; or give a folder that holds the model."
        )
    return f"{first_line(error).rstrip('.')}. Try again, or choose another model."


def family_in(folder: Path, name: str) -> type[Family]:
    try:
        config: dict[str, Any] = json.loads((folder / "config.json").read_bytes())
        model_type = str(config.get("model_type", "unnamed"))
    except (OSError, ValueError, AttributeError) as error:
        raise TercetError(f"The config.json of {name} is damaged: {first_line(error)}") from error
    if "quantization_config" in config:
        raise TercetError(f"{name} is quantised. Give the model that it was made from.")
    return family_of(model_type, name)


def lack_in(folder: Path, name: str) -> str:
    """What a model's folder lacks, and the remedy; empty if it is whole."""
    if not (folder / "config.json").is_file():
        return "config.json"
    if not any(folder.glob("model*.safetensors")):
        return "weights as safetensors, and other formats can run code. If you trust it, load it and save_pretrained it"
    if not any(folder.glob("*processor_config.json")):
        return "preprocessor_config.json. Save its processor in the same folder"
    if family_in(folder, name).text_architecture and not (folder / "tokenizer_config.json").is_file():
        return "tokenizer. Save its processor in the same folder"
    return ""


def fetch(name: str) -> Path:
    """The folder of hf/ORG/NAME or hf/ORG/NAME@REVISION, which is named after its commit.

    A copy that is here already is used as it is, so that results do not change when the model's page does.
    """
    from huggingface_hub import hf_hub_download, snapshot_download

    repository, _, revision = name.removeprefix("hf/").partition("@")
    options: dict[str, Any] = {"revision": revision or None, "allow_patterns": _FILES}
    with suppress(OSError, ValueError):
        if not lack_in(folder := Path(snapshot_download(repository, local_files_only=True, **options)), name):
            return folder
    with fetching(name):
        # A family that is of no use should not wait for its weights.
        family_in(Path(hf_hub_download(repository, "config.json", revision=revision or None)).parent, name)
        say(f"Downloading {name}.")
        folder = Path(snapshot_download(repository, **options))
    if lack := lack_in(folder, name):
        raise UnavailableError(f"Cannot get {name}: it has no {lack}.")
    return folder
