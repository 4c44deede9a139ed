"""Find, download and verify the weights of the pretrained feature extractors."""

import hashlib
import shutil
import tempfile
import urllib.request
from http.client import HTTPException
from pathlib import Path

import torch

from sfbd.errors import SfbdError

EXTRACTORS = ("inception", "resnet18", "random")

INCEPTION_URL = (
    "https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/"
    "weights-inception-2015-12-05-6726825d.pth"
)
RESNET_REPO, RESNET_FILE = "timm/resnet18.a1_in1k", "model.safetensors"
SHA256 = {
    "inception": "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2",
    "resnet18": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
}
TIMEOUT_S = 10


def fetch_weights(name: str, weights: Path | None = None) -> Path | None:
    """The verified weights file of an extractor: `weights` if given, else a cached download.

    A figure is comparable only if the name fixes the weights, and Inception's file is a pickle,
    so any file but the published one is refused.
    """
    if name not in EXTRACTORS:
        raise SfbdError(f"there is no extractor {name!r}; choose from {', '.join(EXTRACTORS)}")
    if name == "random":
        if weights is not None:
            raise SfbdError(
                f"the random extractor takes no weights; name the extractor that {weights} is for"
            )
        return None
    download = _download_inception if name == "inception" else _download_resnet
    path = download() if weights is None else Path(weights)
    if not path.is_file():
        raise SfbdError(f"there is no weights file {path}")
    _verify(name, path, str(path))
    return path


def _verify(name: str, path: Path, origin: str) -> None:
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if found != SHA256[name]:
        raise SfbdError(
            f"{origin} is not the published {name} weights file: "
            f"its SHA-256 starts {found[:8]}, not {SHA256[name][:8]}"
        )


def _download_inception() -> Path:
    """Into torch's hub cache, where torch-fidelity keeps it. torch's downloader has no timeout."""
    path = Path(torch.hub.get_dir(), "checkpoints", INCEPTION_URL.rpartition("/")[2])
    if path.exists():
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            partial = Path(folder, path.name)
            with (
                urllib.request.urlopen(INCEPTION_URL, timeout=TIMEOUT_S) as reply,
                partial.open("wb") as file,
            ):
                shutil.copyfileobj(reply, file)
            _verify("inception", partial, "the download")
            partial.replace(path)
    except (OSError, HTTPException, SfbdError) as error:
        raise _unreachable("inception", INCEPTION_URL, error) from error
    return path


def _download_resnet() -> Path:
    import huggingface_hub as hub

    if isinstance(cached := hub.try_to_load_from_cache(RESNET_REPO, RESNET_FILE), str):
        return Path(cached)
    try:
        # One try first: with no network, the download itself retries aloud for half a minute.
        hub.get_hf_file_metadata(hub.hf_hub_url(RESNET_REPO, RESNET_FILE), timeout=TIMEOUT_S)
        return Path(hub.hf_hub_download(RESNET_REPO, RESNET_FILE))
    except Exception as error:  # Its HTTP library, and so its errors, differ between versions.
        raise _unreachable("resnet18", f"{RESNET_FILE} of {RESNET_REPO}", error) from error


def _unreachable(name: str, origin: str, error: Exception) -> SfbdError:
    cause = str(error).partition("\n")[0].partition(". ")[0]
    return SfbdError(
        f"cannot download the {name} weights ({cause}); fetch {origin} elsewhere and pass "
        "--extractor-weights FILE (to train: --set eval.weights=FILE), or use the random extractor"
    )
