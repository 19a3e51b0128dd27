import pytest
import samples

import wenlei


@pytest.fixture(scope="session")
def model():
    return wenlei.train(samples.generate_single_label_rows(), model="ngram")


@pytest.fixture(scope="session")
def texts():
    return samples.get_column(samples.generate_single_label_rows(300, seed=5))
