"""Under `--epsilon`, swaps a run's private datasets for stand-ins before it is planned."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import safetensors.numpy

from sfbd.config.schema import DELTA, Config
from sfbd.config.settings import Settings, validate
from sfbd.data.dataset import open_dataset
from sfbd.data.pool import Pool
from sfbd.errors import SfbdError
from sfbd.guarantee import ledger
from sfbd.guarantee.public import check_public, check_start
from sfbd.guarantee.stand_ins import write_stand_ins
from sfbd.model.origin import record_of
from sfbd.model.record import Guarantee
from sfbd.output.staging import new_output
from sfbd_services.disk import write_file
from sfbd_services.trainer.ranks import Ranks
from sfbd_services.trainer.run.checkpoint import newest_checkpoint

_FOLDER, _STAND_INS, _BEGUN = "guarantee", "stand-ins", "guarantee.asked"
_GUARANTEE, _FINGERPRINTS, _LABELLER = "guarantee.json", "datasets.txt", "labeller.safetensors"
_NO_TEST: Settings = {"privacy.unseen": 0, "privacy.limit": 1}
"""Stand-ins have no membership to give away."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cover:
    pool: Pool
    """Of the stand-ins and the clean images."""
    guarantee: Guarantee
    labeller: dict[str, np.ndarray]
    asked: Settings
    origin: bytes
    """Where the private datasets are, for RUN alone."""


def check_cover(private: Pool, run: Path | None, asked: Settings) -> Config | None:
    """What was asked, if a run in `run` would spend an ε, and can. This spends none."""
    config = validate({"preset": ""} | asked, whole=False)
    if run and (run / _FOLDER).exists():
        _check_no_test(asked)
        return None
    if not config.privacy.epsilon:
        if config.privacy.delta:
            raise SfbdError("--delta goes with --epsilon")
        if run and (run / _BEGUN).exists():
            raise SfbdError(f"the run in {run} began with --epsilon: give it again")
        return None
    _check_no_test(asked)
    if run and newest_checkpoint(run / "checkpoints"):
        raise SfbdError(
            f"the run in {run} began without --epsilon, or has lost its stand-ins: "
            "give another --out"
        )
    if config.method == "clean":
        raise SfbdError("--method clean trains on no private image, so --epsilon would be wasted")
    check_public(private.datasets, config)
    for dataset in private.datasets:
        if not dataset.knows_people:
            log.warning(
                "%s does not say whose each image is, so some or all count as a person each",
                dataset.path,
            )
        if runs := ledger.earlier(dataset.path):
            log.info("%s has already spent %s", dataset.path, ledger.total(runs))
    if config.init:
        check_start(config.init, private.datasets)
    delta = config.privacy.delta or DELTA
    if delta * private.people > 0.1:
        log.warning("δ should be well under one over the number of people: lower --delta")
    return validate({"preset": ""} | asked | {"privacy.delta": delta}, whole=False)


def spend(private: Pool, run: Path, config: Config) -> None:
    """The folder appears only once the datasets have been charged. Hold the run's lock."""
    log.info("spending ε = %g on stand-ins for the private images", config.privacy.epsilon)
    write_file(run / _BEGUN, b"")
    with new_output(run / _FOLDER, folder=True, private=True) as folder:
        write_file(folder / _FINGERPRINTS, _fingerprints(private))
        guarantee, labeller = write_stand_ins(private.datasets, config, folder / _STAND_INS)
        write_file(folder / _LABELLER, safetensors.numpy.save(labeller))
        write_file(folder / _GUARANTEE, guarantee.model_dump_json().encode())


def open_cover(private: Pool, run: Path | None, asked: Settings) -> Cover | None:
    """That of a run which has spent its ε, whether or not it is `asked` for again."""
    if not (run and (folder := run / _FOLDER).exists()):
        return None
    if (folder / _FINGERPRINTS).read_bytes() != _fingerprints(private):
        raise SfbdError(
            f"the run in {run} has different datasets from those given: give another --out"
        )
    try:
        guarantee = Guarantee.model_validate_json((folder / _GUARANTEE).read_bytes())
        labeller = safetensors.numpy.load((folder / _LABELLER).read_bytes())
    except (ValueError, safetensors.SafetensorError):
        raise SfbdError(f"{folder} is damaged: give another --out") from None
    spent = {"privacy.epsilon": guarantee.epsilon, "privacy.delta": guarantee.delta}
    if any(asked.get(key, value) != value for key, value in spent.items()):
        raise SfbdError(
            f"the run in {run} has spent {guarantee}, which cannot change: give another --out"
        )
    if asked.get("init") and not newest_checkpoint(run / "checkpoints"):
        check_start(str(asked["init"]), private.datasets)
    pool = Pool([open_dataset(folder / _STAND_INS)])
    return Cover(pool, guarantee, labeller, asked | spent | _NO_TEST, record_of(private.datasets))


def send_stand_ins(cover: Cover, ranks: Ranks) -> None:
    """The other ranks may be on machines that do not have RUN."""
    files = list(cover.pool.datasets[0].path.iterdir())
    ranks.share(json.dumps([file.name for file in files]).encode())
    for file in files:
        ranks.share(file.read_bytes())


def receive_stand_ins(ranks: Ranks) -> Pool:
    with TemporaryDirectory() as folder:  # The arrays are mapped, and so outlast it.
        for name in json.loads(ranks.share()):
            Path(folder, name).write_bytes(ranks.share())
        return Pool([open_dataset(folder)])


def _check_no_test(asked: Settings) -> None:
    for key, value in _NO_TEST.items():
        if asked.get(key, value) != value:
            raise SfbdError(
                f"a run under --epsilon has no membership test, so leave out {key}. Its settings "
                "count as public: never take those that another run fitted to the private images"
            )


def _fingerprints(private: Pool) -> bytes:
    return "\n".join(private.fingerprints).encode()
