"""How DVC sees the installed code and the user's data. Start at `links`."""
