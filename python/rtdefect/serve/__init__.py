"""The network and PLC faces. `serve` in server.py is the way in."""
