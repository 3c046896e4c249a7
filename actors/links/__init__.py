"""Links to what is outside this host: other hosts of the home, and clients such as the command line."""
