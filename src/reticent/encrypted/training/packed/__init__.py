"""Running a graph on ciphertexts."""
