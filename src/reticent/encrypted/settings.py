"""Defaults that the command line shows without importing the jobs."""

MAX_TOKENS = 64
STEPS = 6000
MIN_AGREEMENT = 0.8
HOST, PORT = "127.0.0.1", 8470
TOKEN_VARIABLE = "RETICENT_TOKEN"
TRAINING_STEPS = 100
BATCH = 32
RANK = 2
DECAY = 0.01
