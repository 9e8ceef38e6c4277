"""The protocol scripts, installed as `vlprompt.scripts`."""
