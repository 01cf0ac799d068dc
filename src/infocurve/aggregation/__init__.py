"""From every block's measurements to the tables that users open, and to what each figure draws."""
