"""Approximate arithmetic on encrypted vectors (CKKS), with bootstrapping.

This is all that a server needs. The secret key is in `reticent.ckks.secret`, which is
deliberately not imported here.
"""

from reticent.ckks.circuits.bootstrap import Bootstrapper, bootstrap_keys
from reticent.ckks.circuits.chebyshev import Chebyshev
from reticent.ckks.circuits.diagonals import EncodedMap, LinearMap
from reticent.ckks.circuits.functions import (
    Exponential,
    Inverse,
    InverseSqrt,
    refine_inverse_sqrt,
    square_repeatedly,
)
from reticent.ckks.circuits.matrix import matrix_product
from reticent.ckks.circuits.summing import sum_rotations, sum_slots
from reticent.ckks.errors import (
    CkksError,
    FormatError,
    LevelError,
    MismatchError,
    MissingKeyError,
    ParameterError,
    RangeError,
    ScaleError,
)
from reticent.ckks.ring.devices import Device, best_device
from reticent.ckks.scheme.ciphertext import Ciphertext
from reticent.ckks.scheme.encoding import Plaintext
from reticent.ckks.scheme.evaluator import Evaluator
from reticent.ckks.scheme.keys import EvaluationKeys, KeyNeeds
from reticent.ckks.scheme.parameters import BOOTSTRAP_LEVEL, Parameters
from reticent.ckks.scheme.public import PublicKey
from reticent.ckks.storage.records import (
    read_ciphertexts,
    read_evaluation_keys,
    read_parameters,
    read_public_key,
    write_ciphertexts,
    write_evaluation_keys,
    write_public_key,
)

__all__ = [
    "BOOTSTRAP_LEVEL",
    "Bootstrapper",
    "Chebyshev",
    "Ciphertext",
    "CkksError",
    "Device",
    "EncodedMap",
    "EvaluationKeys",
    "Evaluator",
    "Exponential",
    "FormatError",
    "Inverse",
    "InverseSqrt",
    "KeyNeeds",
    "LevelError",
    "LinearMap",
    "MismatchError",
    "MissingKeyError",
    "ParameterError",
    "Parameters",
    "Plaintext",
    "PublicKey",
    "RangeError",
    "ScaleError",
    "best_device",
    "bootstrap_keys",
    "matrix_product",
    "read_ciphertexts",
    "read_evaluation_keys",
    "read_parameters",
    "read_public_key",
    "refine_inverse_sqrt",
    "square_repeatedly",
    "sum_rotations",
    "sum_slots",
    "write_ciphertexts",
    "write_evaluation_keys",
    "write_public_key",
]
