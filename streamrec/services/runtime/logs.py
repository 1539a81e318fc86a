"""The services' log: stable event names with fields, and never a user's id or a secret."""

import logging
import sys

import structlog

# Through the standard library, so that a command's standard output holds only its result.
logger = structlog.wrap_logger(logging.getLogger("streamrec"), [structlog.stdlib.render_to_log_kwargs])


def log_to_standard_error() -> None:
    """JSON, unless a person is watching."""
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    formatter = structlog.stdlib.ProcessorFormatter
    fields = structlog.stdlib.ExtraAdder(), structlog.stdlib.add_log_level, structlog.processors.TimeStamper("iso")
    steps = formatter.remove_processors_meta, structlog.processors.format_exc_info, renderer
    handler = logging.StreamHandler()
    handler.setFormatter(formatter(foreign_pre_chain=fields, processors=steps))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("streamrec").setLevel(logging.DEBUG)
    logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it warns whenever a job outlasts its interval
