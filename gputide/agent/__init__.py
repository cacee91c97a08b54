"""The program on each host. It only makes outgoing connections, and tasks end on time even if it is not running."""
