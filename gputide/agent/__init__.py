"""The program on each host. It only dials out, and the deadlines that it is given do not depend on it."""
