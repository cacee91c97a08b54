"""The routes under /agent/v1/. `gputide.core.protocol` defines their messages."""
