"""Uvicorn's fast HTTP parser, with the limit on a request's headers that it lacks."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MOST_HEADER_BYTES = 1 << 20  # more than one read, which may also hold the end of the request before


class BoundedHttp(HttpToolsProtocol):
    _header_bytes: int | None = None  # None outside the headers

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > MOST_HEADER_BYTES:
                self.send_400_response("The request's headers are too long.")
