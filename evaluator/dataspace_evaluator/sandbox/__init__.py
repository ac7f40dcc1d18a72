"""What every runtime needs to run one script: its directory, inputs, log and limits."""
