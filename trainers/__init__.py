"""One file per method, installed as `vlprompt.trainers`."""
