"""Makes libiio's constructor treat a `usb:` address as a twin that only one context at a time may open."""

import errno
import fcntl
import os

import iio


def usb_context(address, twin_uri, claim_file):
    """A stand-in for `iio.Context`. Like a USB interface, the claim ends with the context or its process."""

    class Context(iio.Context):
        def __init__(self, uri):
            self._context = self._claim = None
            if uri == address:
                self._claim = os.open(claim_file, os.O_CREAT | os.O_RDWR)
                try:
                    fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise OSError(errno.EBUSY, "Device or resource busy") from None
            elif uri.startswith("usb:"):
                raise OSError(errno.ENODEV, "No such device")
            super().__init__(twin_uri if uri == address else uri)

        def __del__(self):
            super().__del__()
            if self._claim is not None:
                os.close(self._claim)

    return Context
