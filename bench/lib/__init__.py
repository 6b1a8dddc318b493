"""The modules of bench/speed.py."""
