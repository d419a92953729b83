"""The one comparer: distances, scales and the first place of departure, under one rule for tolerances."""
