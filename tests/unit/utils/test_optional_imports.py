import pytest

from wenlei.utils.optional_imports import MissingExtraError, require_extra


def test_require_extra_gives_install_command():
    with pytest.raises(MissingExtraError, match=r'torch.*pip install "\.\[train\]"'), require_extra("train"):
        raise ModuleNotFoundError(name="torch.nn")


def test_require_extra_propagates_unrelated_import_error():
    with pytest.raises(ModuleNotFoundError), require_extra("train"):
        raise ModuleNotFoundError(name="wenlei.misspelled")
