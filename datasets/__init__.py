"""Dataset readers, installed as `vlprompt.datasets`."""
