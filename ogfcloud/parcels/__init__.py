"""Parcels: their labels, their shapes and their pixels."""
