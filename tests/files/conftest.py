import pytest

import gpjax_pde as gp

MODEL_SECTIONS = {
    "equations": {"kind": "equations", "axes": ["t"]},
    "reaction_diffusion": {"kind": "reaction_diffusion"},
    "transcription": {"kind": "transcription"},
}


@pytest.fixture
def load_table():
    """Return a function that reads a file or DataFrame under a model kind and `[data]` keys."""

    def load_table(kind, data, **form):
        return gp.load({"model": MODEL_SECTIONS[kind], "data": form}, data=data).table

    return load_table
