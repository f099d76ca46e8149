"""The arrays that hold a population, and the two exact ways to move them through time."""
