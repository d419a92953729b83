"""Wordle on TextArena, offline: the game, its words, and a solver that writes training data."""
