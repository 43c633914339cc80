"""A place in the order of listings: queue, lane, then position. Places sort as bytes."""

POSITION_BYTES = 16


def place_of(queue: str, lane: int, position: int) -> bytes:
    return queue.encode() + bytes([0, lane]) + position.to_bytes(POSITION_BYTES)


def lane_at(place: bytes) -> tuple[str, int]:
    queue, _, rest = place.partition(b"\0")
    return queue.decode(), rest[0]
