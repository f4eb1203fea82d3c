"""Cordon's code inside the guest. It belongs to the action, so nothing here is a security boundary."""
