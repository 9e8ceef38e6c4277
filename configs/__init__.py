"""Dataset and trainer recipes, installed as `vlprompt.configs`."""
