"""`label`."""

COMMANDS = ()
