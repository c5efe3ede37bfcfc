"""A data-only encoding of the values that processes exchange.

A message is a sequence of arrays in NumPy's .npy format. The first is a JSON document, and the
others are the arrays that it refers to, in order. In the document, a scalar stands for itself and
any other value is a pair `[tag, content]`. Decoding constructs only the types named here.
"""

import dataclasses
import io
import json
import pkgutil
from pathlib import Path
from typing import IO, Any

import jax
import numpy as np
from numpy.lib.format import read_array, write_array

from gpjax_pde.errors import InputError, SavingError

# Listed by name, so that a point estimate does not import BlackJAX.
_RECORD_TYPES = {
    "blackjax.adaptation.step_size:DualAveragingAdaptationState",
    "blackjax.mcmc.hmc:HMCState",
    "gpjax_pde.inference.modes:Mode",
    "gpjax_pde.inference.settings:GeneSettings",
    "gpjax_pde.inference.settings:Settings",
    "gpjax_pde.inference.transitions:Chain",
}
_DATA_FRAME = "pandas:DataFrame"
_STRING_TYPES = {"path": Path, "input_error": InputError, "saving_error": SavingError}


def encode_message(value: Any) -> bytes:
    """Return the encoding of `value`. Floats are exact, including infinities and NaN.

    Raises:
        TypeError: If `value` contains an unsupported type.
        ValueError: If it contains an array of dtype object.
    """
    arrays: list[np.ndarray] = []
    document = json.dumps(_encode_value(value, arrays)).encode()
    stream = io.BytesIO()
    for array in (np.frombuffer(document, np.uint8), *arrays):
        write_array(stream, array, allow_pickle=False)
    return stream.getvalue()


def decode_message(message: bytes) -> Any:
    """Return the value that `encode_message` encoded. Trailing padding is ignored.

    Raises:
        InputError: If `message` is not a valid encoding.
    """
    stream = io.BytesIO(message)
    try:
        document = json.loads(read_array(stream, allow_pickle=False).tobytes())
        return _decode_value(document, stream)
    except (ValueError, TypeError, LookupError, RecursionError, MemoryError) as error:
        raise InputError(
            f"Cannot decode a message from another process ({error}). Run the same version of "
            "gpjax-pde in all processes."
        ) from None


def _encode_value(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return the JSON node for `value`, and append its arrays to `arrays`."""
    # NumPy's scalars come first, because np.float64 and np.str_ subclass float and str.
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        arrays.append(np.asarray(value))
        return ["scalar" if isinstance(value, np.generic) else "array", None]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    for tag, string_type in _STRING_TYPES.items():
        if isinstance(value, string_type):
            return [tag, str(value)]
    if type(value) in (list, tuple):
        return [type(value).__name__, [_encode_value(item, arrays) for item in value]]
    if type(value) is dict:
        return ["dict", _encode_value(list(value.items()), arrays)]
    tag = f"{type(value).__module__}:{type(value).__qualname__}"
    if tag == _DATA_FRAME:
        content = value.to_dict("tight"), value.dtypes.map(str).to_dict()
        return [tag, _encode_value(content, arrays)]
    if tag in _RECORD_TYPES:
        return [tag, _encode_value(_get_fields(value), arrays)]
    raise TypeError(f"Cannot send a {tag} to another process. Add it to _RECORD_TYPES.")


def _get_fields(record: Any) -> dict[str, Any]:
    """Return the constructor's arguments for a named tuple, a dataclass or a pydantic model."""
    if isinstance(record, tuple):
        return record._asdict()  # type: ignore[attr-defined]
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return record.model_dump(exclude_unset=True)


def _decode_value(node: Any, stream: IO[bytes]) -> Any:
    """Return the value of a JSON node, and read its arrays from `stream`."""
    if not isinstance(node, list):
        return node
    tag, content = node
    if tag in ("array", "scalar"):
        array = read_array(stream, allow_pickle=False)
        return array[()] if tag == "scalar" else array
    if tag in _STRING_TYPES:
        return _STRING_TYPES[tag](content)
    if tag in ("list", "tuple"):
        items = [_decode_value(item, stream) for item in content]
        return items if tag == "list" else tuple(items)
    if tag == "dict":
        return dict(_decode_value(content, stream))
    if tag == _DATA_FRAME:
        cells, dtypes = _decode_value(content, stream)
        return pkgutil.resolve_name(tag).from_dict(cells, "tight").astype(dtypes)
    if tag in _RECORD_TYPES:
        return pkgutil.resolve_name(tag)(**_decode_value(content, stream))
    raise ValueError(f"unknown type {tag!r}")
