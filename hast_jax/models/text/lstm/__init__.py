"""The LSTM text encoder. Other code sees only `encoder.py`, and none of its prefix trees."""
