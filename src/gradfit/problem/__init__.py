"""Losses, penalties, polynomial terms and settings, as plain data."""
