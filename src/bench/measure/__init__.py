"""The meter, its window and clocks, and the samplers of the system."""
