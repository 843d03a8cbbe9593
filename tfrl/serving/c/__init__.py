"""C export: the policy as C99, with a header and a program that checks it."""
