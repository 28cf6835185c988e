"""Tuning a restorer through a frozen detector. `training/tune.py` joins the parts."""
