"""Fine-tuning under encryption: one recorded graph, which runs as the twin and on ciphertexts."""
