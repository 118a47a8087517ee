"""The program's version, from which the package's is read."""

VERSION = "0.1.0"
