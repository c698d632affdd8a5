"""Multiply scikit-learn's TF-IDF matrix in torch and TensorFlow.

The texts are the descriptions of the data sets that scikit-learn ships.
"""

import sys
from importlib.resources import files

import numpy as np
import tensorflow as tf
from sklearn.feature_extraction.text import TfidfVectorizer

from bridgecore import convert

PRODUCTS = {"torch": lambda a, b: a @ b, "tensorflow": tf.sparse.sparse_dense_matmul}


def main():
    pages = [
        page for page in files("sklearn.datasets.descr").iterdir() if page.name.endswith(".rst")
    ]
    texts = [text for page in pages for text in page.read_text(encoding="utf-8").split("\n\n")]
    matrix = TfidfVectorizer().fit_transform(texts)
    weights = np.random.default_rng(0).random((matrix.shape[1], 8))
    print(
        f"{matrix.shape[0]} texts, {matrix.nnz} entries, sorted: {bool(matrix.has_sorted_indices)}"
    )

    for framework, multiply in PRODUCTS.items():
        product = multiply(*convert((matrix, weights), framework))
        if not np.allclose(convert(product, "numpy"), matrix @ weights):
            sys.exit(f"The product in {framework} is wrong.")
        print(f"{framework}: a product of shape {tuple(product.shape)}, equal to SciPy's")


if __name__ == "__main__":
    main()
