"""The guess at which libraries to load early."""

from bnlib.grading.forecast import likely_modules
from classroom import save, zipped

TORCH, NUMPY = '{"source": "import torch"}', '{"source": "import numpy"}'


def test_it_looks_into_a_zip_a_folder_and_submitted(tmp_path):
    assert likely_modules(tmp_path, [zipped(tmp_path / "a.zip", {"a.ipynb": TORCH})]) == ["torch"]
    assert likely_modules(tmp_path, [save(tmp_path / "in" / "a.ipynb", NUMPY).parent]) == []
    save(tmp_path / "submitted" / "ada" / "08" / "a.ipynb", TORCH)
    assert likely_modules(tmp_path, []) == ["torch"]


def test_bad_input_is_left_to_the_intake(tmp_path):
    for inputs in ([], [tmp_path / "nowhere"], [save(tmp_path / "cut.zip", "PK")]):
        assert likely_modules(tmp_path, inputs) == []
