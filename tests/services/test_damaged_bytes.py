"""The codec and the model and checkpoint readers return what was written, or refuse."""

import json
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from sfbd import SfbdError
from sfbd.model.files import ModelFiles
from sfbd.v1.tensor_pb2 import Images
from sfbd_services.disk import Place
from sfbd_services.rpc.codec import decode_images, encode_images
from sfbd_services.trainer.run.checkpoint import (
    DamagedCheckpoint,
    read_checkpoint,
    write_checkpoint,
)

QUICK = settings(
    max_examples=200,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
IMAGES = arrays(
    np.float16,
    array_shapes(min_dims=4, max_dims=4, max_side=3),
    elements=st.floats(allow_nan=False, allow_infinity=False, width=16),
)
ARRAYS = {"a": np.arange(6, dtype=np.float32).reshape(2, 3), "b": np.array(7)}


@st.composite
def damaged(draw, whole: bytes) -> bytes:
    """With bytes overwritten, inserted or removed, or cut short."""
    start = draw(st.integers(0, len(whole)))
    new = draw(st.binary(max_size=4) | st.text('019-.e "{}[],', max_size=2).map(str.encode))
    removed = draw(st.sampled_from([len(new), 0, 1, len(whole)]))
    return whole[:start] + new + whole[start + removed :]


@QUICK
@given(IMAGES, st.data())
def test_the_codec_keeps_every_bit_and_never_yields_a_bad_array(images, data):
    wire = encode_images(images.T).SerializeToString()
    assert decode_images(Images.FromString(wire)).T.tobytes() == images.tobytes()
    with suppress(DecodeError, SfbdError):
        message = Images.FromString(data.draw(damaged(wire)))
        decoded = decode_images(message)
        assert (decoded.ndim, decoded.tobytes()) == (4, message.data)
        assert np.isfinite(decoded).all()


@pytest.mark.parametrize(
    ("shape", "data"),
    [([2**32 - 1] * 4, b"ab"), ([0, 1, 1, 1], b""), ([1], b"ab"), ([1] * 4, b"\x00\x7e")],
)
def test_the_codec_refuses_false_shapes_and_nan(shape, data):
    with pytest.raises(SfbdError):
        decode_images(Images(shape=shape, data=data))


@pytest.fixture(scope="module")
def model(calm_run):
    """With small weights, so that damage often hits the header."""
    spec, _ = ModelFiles.read(calm_run / "model").decode("model")
    return spec, ModelFiles.encode(spec, {"a": ARRAYS["a"]})


@QUICK
@given(st.booleans(), st.data())
def test_a_damaged_model_is_refused_or_unchanged(model, in_config, data):
    spec, whole = model
    config = data.draw(damaged(whole.config)) if in_config else whole.config
    weights = whole.weights if in_config else data.draw(damaged(whole.weights))
    try:
        read_spec, _ = ModelFiles(config, weights).decode("the model")
    except SfbdError:
        assert ModelFiles(config, weights) != whole
    else:  # Only the white space of config.json is free to change.
        assert (read_spec, weights) == (spec, whole.weights)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_missing_model_file_is_named(finished_run, name):
    (finished_run / "model" / name).unlink()
    with pytest.raises(SfbdError, match=name):
        ModelFiles.read(finished_run / "model")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    write_checkpoint(Place(folder), {"step": 3}, [(f"g/{k}", v) for k, v in ARRAYS.items()], keep=2)
    (path,) = folder.iterdir()
    return path, path.read_bytes()


def is_refused(path, content) -> bool:
    """If it is not, it must read as it was written."""
    path.write_bytes(content)
    try:
        read = read_checkpoint(path)
    except DamagedCheckpoint:
        return True
    assert read.state == {"format": 3, "step": 3, "arrays": ["g/a", "g/b"]}
    np.testing.assert_equal(dict(read.arrays("g")), ARRAYS)
    return False


@QUICK
@given(st.data())
def test_a_damaged_checkpoint_is_refused_or_unchanged(checkpoint, data):
    path, whole = checkpoint
    content = data.draw(damaged(whole))
    assert not (is_refused(path, content) and content == whole)


def test_no_flipped_byte_or_truncation_of_a_checkpoint_goes_unnoticed(checkpoint):
    path, whole = checkpoint
    payload = whole.index(ARRAYS["a"].tobytes())
    for at, byte in enumerate(whole):
        assert is_refused(path, whole[:at])
        refused = is_refused(path, whole[:at] + bytes([byte ^ 0xFF]) + whole[at + 1 :])
        assert refused or not payload <= at < payload + ARRAYS["a"].nbytes


@pytest.mark.parametrize(("state", "cause"), [({"format": 4}, "upgrade sfbd"), ([], "damaged")])
def test_a_checkpoint_of_another_format_is_named(tmp_path, state, cause):
    with zipfile.ZipFile(tmp_path / "step.zip", "w") as archive:
        archive.writestr("state.json", json.dumps(state))
    with pytest.raises(SfbdError, match=cause):
        read_checkpoint(tmp_path / "step.zip")
