"""Which IP addresses a task may send a request to."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Not on the internet, though some or all versions of Python call them global.
_SPECIAL = [
    ip_network("168.63.129.16/32"),  # Azure's host agent
    ip_network("192.0.0.0/24"),  # protocol assignments
    ip_network("2001::/23"),  # the same, with Teredo
    ip_network("2002::/16"),  # 6to4
]


def non_public_kind(text: str) -> str | None:
    """Such as "loopback", or None for an address of the public internet."""
    address = ip_address(text)
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        address = IPv4Address(address.packed[-4:])
    if address.is_loopback:
        return "loopback"
    if address.is_link_local:
        return "link-local"
    is_unicast = address in _GLOBAL_UNICAST if address.version == 6 else not address.is_multicast
    if is_unicast and address.is_global and not any(address in each for each in _SPECIAL):
        return None
    return "private or reserved"
