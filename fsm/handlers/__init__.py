"""One function per command: it decides, and then either raises Refused or writes."""
