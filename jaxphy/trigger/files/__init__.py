"""The files of TriggerApplication and WatChMaL."""
