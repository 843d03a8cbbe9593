"""Turns what earlier releases stored into today's form, as it is read.

Plain data goes in and comes out. Nothing here imports the rest of tfrl apart from its errors, so no
refactoring can change how an old run opens.
"""

FORMAT_VERSION = 3
