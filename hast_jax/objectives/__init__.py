"""What a phase of training minimises, and with which optimiser."""
