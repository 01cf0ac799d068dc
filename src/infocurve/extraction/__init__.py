"""From one block's raw logs to measurements. Changing anything here trains nothing."""
