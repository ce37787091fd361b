"""What earlier releases stored, and the program that has a release store it."""
