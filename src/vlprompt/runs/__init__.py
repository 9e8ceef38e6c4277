"""What a run is: its record, its folder and its checkpoints."""
