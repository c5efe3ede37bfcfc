"""The encoding of the values that processes exchange."""

import io
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from blackjax.mcmc.hmc import HMCState

from gpjax_pde import InputError, SavingError
from gpjax_pde.inference.messages import decode_message, encode_message
from gpjax_pde.inference.modes import Mode
from gpjax_pde.inference.settings import GeneSettings, Settings
from gpjax_pde.inference.transitions import Chain, blank_adaptation


def round_trip(value):
    return decode_message(encode_message(value) + bytes(37))


def create_message(document, *arrays):
    stream = io.BytesIO()
    for array in (np.frombuffer(json.dumps(document).encode(), np.uint8), *arrays):
        np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 1, 1.0, 2**80, "遺伝子\x00\udc9b", Path("results/a b")],
        [0.1 + 0.2, -0.0, 5e-324, math.inf, -math.inf, math.nan],
        {"list": ["array", None], "tuple": ((), [{}]), 3: "integer key"},
        [np.float64(0.1), np.float32(0.1), np.int64(3), np.True_, np.str_("a"), np.array(2.0)],
        [np.zeros((0, 3)), np.array(["a", "bc"]), np.arange(6, dtype=np.uint32).reshape(2, 3).T],
        [InputError("a\nb"), SavingError("c")],
        Mode(np.ones(2), np.float64(-np.inf), np.eye(2), False),
        Chain(np.ones(2, np.uint32), HMCState(np.ones(3), 0.5, np.zeros(3)), blank_adaptation()),
    ],
)
def test_round_trip_preserves_types_and_values(value):
    with np.printoptions(floatmode="unique"):
        assert repr(round_trip(value)) == repr(value)


def test_round_trip_preserves_array_bits():
    values = np.random.default_rng(0).integers(2**64, size=10_000, dtype=np.uint64).view(float)
    assert np.isnan(values).any()
    assert round_trip(values[::2]).tobytes() == values[::2].tobytes()


@pytest.mark.parametrize("settings", [Settings(draws=50), GeneSettings(basis=8)])
def test_round_trip_preserves_settings(settings):
    assert round_trip(settings) == settings


def test_round_trip_preserves_data_frames():
    columns = {"name": ["a", None], "z": [1 / 3, np.nan], "count": np.int32([1, 2]), "sound": True}
    frame = pd.DataFrame(columns, index=["D", "k"])
    pd.testing.assert_frame_equal(round_trip(frame), frame, check_exact=True)


@pytest.mark.parametrize("value", [len, {1}, np.array([None])])
def test_unsupported_types_are_not_encoded(value):
    with pytest.raises((TypeError, ValueError), match=r"Cannot send|allow_pickle"):
        encode_message(value)


@pytest.mark.parametrize(
    "message",
    [
        b"",
        encode_message(np.ones(9))[:-1],
        create_message(["array", None], np.array([None])),
        create_message(["collections:Counter", ["dict", ["list", []]]]),
        create_message(["gpjax_pde.inference.modes:Mode", ["dict", ["list", []]]]),
    ],
    ids=["empty", "truncated", "pickled array", "unlisted type", "missing fields"],
)
def test_invalid_messages_are_rejected(message):
    with pytest.raises(InputError, match="Cannot decode a message"):
        decode_message(message)
