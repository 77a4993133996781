"""Our own SSH connections, through paramiko: to the head node, and to every node for a script."""

import logging

# paramiko logs a traceback for each failure that it also raises, and we explain.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
