"""Updates RUN/model in place, so that it always holds a whole model and keeps the user's files."""

import hashlib

from sfbd.model.card import with_facts_of
from sfbd.model.files import CONFIG, NEXT_CONFIG, WEIGHTS, ModelFiles
from sfbd_services.disk import Place, write_file

_NEXT_WEIGHTS, _CARD = f".{WEIGHTS}.next", "README.md"
_FOOTER = b"\n<!-- The trainer rewrites this card until you edit it. "
_SHAREABLE = 0o644


def write_model(folder: Place, files: ModelFiles, card: str) -> None:
    """Renaming the weights is the one moment of change: see `ModelFiles.read`."""
    folder.make_folder()
    _settle(folder)
    try:
        write_file(folder / _NEXT_WEIGHTS, files.weights, _SHAREABLE)
        write_file(folder / NEXT_CONFIG, files.config, _SHAREABLE)
        (folder / _NEXT_WEIGHTS).rename(folder / WEIGHTS)
    finally:
        _settle(folder)
    if (folder / _CARD).exists() and not _is_unedited(old := (folder / _CARD).read_bytes()):
        # Latin-1 maps bytes to characters one to one, so the user's own stay as they are.
        new = with_facts_of(card.encode().decode("latin-1"), old.decode("latin-1"))
        write_file(folder / _CARD, new.encode("latin-1"), _SHAREABLE)
    else:
        write_file(folder / _CARD, _signed(card.encode()), _SHAREABLE)


def read_model(folder: Place) -> ModelFiles | None:
    if not (folder / WEIGHTS).exists():
        return None
    _settle(folder)
    return ModelFiles((folder / CONFIG).read_bytes(), (folder / WEIGHTS).read_bytes())


def withdraw_model(folder: Place, private: Place, files: ModelFiles, card: str) -> None:
    """Only the card stays, to say why. `folder` may be a link to another disk, so this copies."""
    write_model(private, files, card)
    (folder / WEIGHTS).remove()
    (folder / CONFIG).remove()


def _settle(folder: Place) -> None:
    """Undo an update that has not replaced the weights, or finish one that has."""
    if (folder / _NEXT_WEIGHTS).exists():
        (folder / NEXT_CONFIG).remove()
        (folder / _NEXT_WEIGHTS).remove()
    elif (folder / NEXT_CONFIG).exists():
        (folder / NEXT_CONFIG).rename(folder / CONFIG)


def _signed(card: bytes) -> bytes:
    return card + _FOOTER + hashlib.sha256(card).hexdigest()[:16].encode() + b" -->\n"


def _is_unedited(card: bytes) -> bool:
    return card == _signed(card.rpartition(_FOOTER)[0])
