"""Tells the operator of a trouble once, and again when it is over."""

import logging

logger = logging.getLogger(__name__)


class WarnOnce:
    def __init__(self, all_clear: str) -> None:
        self._all_clear = all_clear
        self._told: set[str] = set()

    def tell(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            logger.warning("%s", message)

    def clear(self) -> None:
        if self._told:
            self._told.clear()
            logger.warning("%s", self._all_clear)
